// The two stages of a reduction, which estimate.cpp and settle.cpp implement.
#pragma once

#include "reduce/layout.h"

namespace lowp {

// The terms that count: all, or those on one side of a magnitude, which is given as its bits in the
// input's format. Large terms that cancel then do not swamp the small ones' error bound.
struct Terms {
  enum { kAll, kLarge, kSmall } which = kAll;
  uint64_t least_large = 0;
};

// The first stage: each output's sum in two doubles, with a bound on its error, in its place in
// `total`. With several threads, they share the terms.
void estimate(const Layout& layout, const SumKernels& sums, Range outputs, Terms terms, int threads,
              Tile& total);

struct Problem {
  Layout layout;
  Reduction reduction;
  Type in_type, out_type;

  bool squares() const { return reduction >= kSumOfSquares; }
};

// Whether settle() first tries each piece of a sum in plain doubles. In a long sum that is read one
// output at a time, few pieces may round, and only those are slow. A piece has up to kBinCapacity
// terms, and four of them is a rough choice.
inline bool settles_in_pieces(const Problem& problem) {
  return problem.in_type != kFloat64 && problem.layout.walk == Walk::kRuns &&
         problem.layout.reduced.count() >= 4 * kBinCapacity;
}

// The last stage: sums, with no rounding, the outputs whose error bound allowed two roundings
// (undecided). Only for float64 input may such an output have a term that is not finite. Writes the
// bits of each output i with undecided[i - outputs.begin] to that place in `codes`.
void settle(const Problem& problem, Range outputs, const bool* undecided, char* codes, int threads);

}  // namespace lowp
