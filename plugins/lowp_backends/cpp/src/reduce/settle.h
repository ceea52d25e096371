// A reduction's last stage: sums the outputs that the estimate left undecided, with no rounding.
#pragma once

#include "reduce/layout.h"

namespace lowp {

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

// Only for float64 input may an undecided output have a term that is not finite.
// Writes the result of each output i with undecided[i - outputs.begin] to that place in `codes`.
void settle(const Problem& problem, Range outputs, const bool* undecided, char* codes, int threads);

}  // namespace lowp
