// The two stages of a reduction: a quick estimate (estimate.cpp), and an exact sum of the outputs
// that it leaves undecided (settle.cpp). reduce.cpp runs them.
#pragma once

#include "reduce/layout.h"

namespace lowp {

// The terms that count: all, or those on one side of a magnitude, which is given as its bits in the
// input's format. If an estimate leaves many outputs undecided, reduce.cpp chooses that magnitude,
// estimates each side apart and adds the two. Large terms that cancel then do not swamp the small
// ones' error bound.
struct Terms {
  enum { kAll, kLarge, kSmall } which = kAll;
  uint64_t least_large = 0;
};

// The first stage: each output's sum in two doubles, with a bound on its error, in its place in
// `total`. The terms are shared out among `threads`.
void estimate(const Layout& layout, const SumKernels& sums, Range outputs, Terms terms, int threads,
              Tile& total);

struct Problem {
  Layout layout;
  Reduction reduction;
  Type in_type, out_type;

  bool squares() const { return reduction >= kSumOfSquares; }  // That, and the norm.
};

// Whether settle() first adds each piece of a sum in plain doubles, and keeps that sum if it did
// not round. A piece that did is added again in the slower integer bins, which hold kBinCapacity
// terms. That pays for a long contiguous sum, of roughly four pieces or more, as most pieces are
// then exact. float64 terms hardly ever add exactly in doubles.
inline bool settles_in_pieces(const Problem& problem) {
  return problem.in_type != kFloat64 && problem.layout.walk == Walk::kRuns &&
         problem.layout.reduced.count() >= 4 * kBinCapacity;
}

// The second stage: sums, with no rounding, the outputs whose error bound allowed two roundings
// (undecided). Output i is one of those if undecided[i - outputs.begin], and its bits go to that
// same place in `codes`. The caller has decided any output with a term that is not finite, unless
// the input is float64, where finite terms can overflow the estimate too.
void settle(const Problem& problem, Range outputs, const bool* undecided, char* codes, int threads);

}  // namespace lowp
