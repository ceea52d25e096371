// Accumulates a sum in two doubles, with a rigorous bound on what rounding has lost. T is double,
// or a vector of doubles.
#pragma once

#include "lowp/portable.h"

namespace lowp {

// The largest relative error of one rounding in double.
constexpr double kUnitRoundoff = 0x1p-53;

template <class T>
LOWP_INLINE T magnitude(T x) {
  if constexpr (sizeof(T) == sizeof(double)) {
    return fabs(x);
  } else {
    // Comparing vectors gives a vector of 64-bit integers, in which the sign bits can be cleared.
    return T(decltype(x < x)(x) & INT64_MAX);
  }
}

// Adds x to sum and returns exactly what the rounding lost (Knuth's TwoSum).
template <class T>
LOWP_INLINE T add_with_error(T& sum, T x) {
  const T before = sum;
  sum = before + x;
  const T taken = sum - before;
  return (before - (sum - taken)) + (x - taken);
}

// The true sum is within twice `error` of high + low, as `error` is itself rounded. So an error of
// zero proves the sum exact. If a term was not finite, only `high` counts.
template <class T>
struct Estimate {
  T high, low, error;

  LOWP_INLINE void add_low(T x) { error += magnitude(add_with_error(low, x)); }
  LOWP_INLINE void add(T x) { add_low(add_with_error(high, x)); }
  LOWP_INLINE void add(const Estimate& other) {
    add(other.high);
    add_low(other.low);
    error += other.error;
  }
};

}  // namespace lowp
