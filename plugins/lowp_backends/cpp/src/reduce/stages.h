// The two stages of a reduction, which estimate.cpp and settle.cpp implement.
#pragma once

#include "reduce/layout.h"

namespace lowp {

// The terms that count: all, or those on one side of a magnitude, which is given as its code.
struct Terms {
  enum { kAll, kLarge, kSmall } which = kAll;
  uint64_t least_large = 0;
};

// The first stage: each output's sum in two doubles, with a bound on its error. With several
// threads, they share the terms.
void estimate(const Layout& layout, const SumKernels& sums, Range outputs, Terms terms, int threads,
              Tile& total);

struct Problem {
  Layout layout;
  Reduction reduction;
  Type in_type, out_type;

  bool squares() const { return reduction >= kSumOfSquares; }
};

// In a long sum, few pieces may be the ones that rounded, and only those are slow to settle.
inline bool settles_in_pieces(const Problem& problem) {
  return problem.in_type != kFloat64 && problem.layout.walk == Walk::kRuns &&
         problem.layout.reduced.count() >= 4 * kBinCapacity;
}

// The last stage: sums the outputs that the estimate left undecided, with no rounding.
// Only for float64 input may an undecided output have a term that is not finite.
// Writes the result of each output i with undecided[i - outputs.begin] to that place in `codes`.
void settle(const Problem& problem, Range outputs, const bool* undecided, char* codes, int threads);

}  // namespace lowp
