// A reduction's first stage: each output's sum in two doubles, with a bound on its error.
#pragma once

#include "reduce/layout.h"

namespace lowp {

// The terms that count: all, or those on one side of a magnitude, which is given as its code.
struct Terms {
  enum { kAll, kLarge, kSmall } which = kAll;
  uint64_t least_large = 0;
};

// With several threads, they share the terms.
void estimate(const Layout& layout, const SumKernels& sums, Range outputs, Terms terms, int threads,
              Tile& total);

}  // namespace lowp
