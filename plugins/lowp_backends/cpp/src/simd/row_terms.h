// Takes interpolation's weighted sum of rows inside the loop that uses it, so it is never stored.
#pragma once

#include "simd/kernels.h"
#include "simd/vec.h"

namespace lowp::LOWP_ISA {

// As with_sum below, for Count rows, or for any number if Count is 0. A fixed count unrolls the
// loop, and local copies of the rows and weights can stay in registers.
template <int Count, class Number, class Use>
LOWP_INLINE void with_sum_of(const RowTerms<Number>& given, Use use) {
  using V = Vector<Number>;
  constexpr int capacity = Count ? Count : kMostTerms;
  const int count = Count ? Count : given.count;
  const Number* rows[capacity];
  V factors[capacity];
  for (int r = 0; r < count; ++r) rows[r] = given.rows[r], factors[r] = splat<V>(given.weights[r]);
  use([&](int64_t i) LOWP_LAMBDA {
    Pair<V> sum{};
    for (int r = 0; r < count; ++r) {
      const Number* from = rows[r] + i;
      sum.first = multiply_add(load<V>(from), factors[r], sum.first);
      sum.second = multiply_add(load<V>(from + sizeof(V) / sizeof *from), factors[r], sum.second);
    }
    return sum;
  });
}

// Calls use(sum), where sum(i) gives two vectors of the weighted sum from element i on. Nearest,
// linear and cubic interpolation mostly sum 1, 2 and 4 rows.
template <class Number, class Use>
LOWP_INLINE void with_sum(const RowTerms<Number>& terms, Use use) {
  switch (terms.count) {
    case 1: return with_sum_of<1>(terms, use);
    case 2: return with_sum_of<2>(terms, use);
    case 4: return with_sum_of<4>(terms, use);
    default: return with_sum_of<0>(terms, use);
  }
}

}  // namespace lowp::LOWP_ISA
