// The element types, the ways to round and to reduce, and one record for each floating-point
// format.
#pragma once

#include "lowp/portable.h"

namespace lowp {

enum Type : int {
  kFloat64,
  kFloat32,
  kFloat16,
  kBfloat16,
  kFloat8E4M3FN,
  kFloat8E5M2,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kUint64,
  kInt64,
};
constexpr int kFloatTypes = kUint8;
constexpr int kResultTypes = kUint8 + 1;
constexpr int kTypes = kInt64 + 1;

LOWP_INLINE constexpr int size_of(Type type) {
  constexpr int sizes[kTypes] = {8, 4, 2, 2, 1, 1, 1, 1, 2, 2, 4, 4, 8, 8};
  return sizes[type];
}

// Rounding to odd keeps a sticky bit, so a later, narrower rounding acts as the only one.
enum Rounding : int { kNearestEven, kTowardZero, kToOdd };

enum Reduction : int { kSum, kMean, kSumOfSquares, kNorm };

struct Format {
  int exponent_bits, fraction_bits;
  bool has_infinity;

  LOWP_INLINE constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  LOWP_INLINE constexpr int min_exponent() const { return 1 - bias(); }
  LOWP_INLINE constexpr int max_exponent() const { return bias() + !has_infinity; }
  LOWP_INLINE constexpr uint64_t sign_bit() const {
    return uint64_t{1} << (exponent_bits + fraction_bits);
  }
  LOWP_INLINE constexpr uint64_t nan_code() const { return sign_bit() - 1; }
  // Infinity, or NaN in a format without one. Either follows the largest value directly.
  LOWP_INLINE constexpr uint64_t overflow_code() const {
    return has_infinity ? sign_bit() - (uint64_t{1} << fraction_bits) : nan_code();
  }
  LOWP_INLINE constexpr uint64_t max_code() const { return overflow_code() - 1; }
};

LOWP_INLINE constexpr Format format_of(Type type) {
  constexpr Format formats[kFloatTypes] = {{11, 52, true}, {8, 23, true}, {5, 10, true},
                                           {8, 7, true},   {4, 3, false}, {5, 2, true}};
  return formats[type];
}

}  // namespace lowp
