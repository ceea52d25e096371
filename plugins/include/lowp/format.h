// The element types, rounding modes and reductions that cpp and cuda know, and the bit layout of
// each floating-point format. A value's bits in its format are called its code.
#pragma once

#include "lowp/portable.h"

namespace lowp {

// Rounding to odd keeps a sticky bit, so a later, narrower rounding acts as the only one.
enum Rounding : int { kNearestEven, kTowardZero, kToOdd, kStochastic };

enum Reduction : int { kSum, kMean, kSumOfSquares, kNorm };

// What a format lacks, besides infinity. Without -0 (the FNUZ formats), that code is NaN and the
// bias is one larger. Without zero (E8M0), there is no sign and no subnormal.
enum Lacks : int { kNothing, kNegativeZero, kNan, kZero };

struct Format {
  int exponent_bits, fraction_bits;
  bool has_infinity;
  Lacks lacks = kNothing;

  LOWP_INLINE constexpr int bias() const {
    return (1 << (exponent_bits - 1)) - (lacks != kNegativeZero);
  }
  LOWP_INLINE constexpr int min_exponent() const { return (lacks != kZero) - bias(); }
  LOWP_INLINE constexpr int max_exponent() const {
    return int(max_code() >> fraction_bits) - bias();
  }
  LOWP_INLINE constexpr uint64_t sign_bit() const {
    return uint64_t{1} << (exponent_bits + fraction_bits);
  }
  LOWP_INLINE constexpr uint64_t nan_code() const { return sign_bit() - 1; }
  // Infinity, or NaN in a format without one. Either follows the largest value directly.
  LOWP_INLINE constexpr uint64_t overflow_code() const {
    if (lacks == kNegativeZero || lacks == kNan) return sign_bit();
    return has_infinity ? sign_bit() - (uint64_t{1} << fraction_bits) : nan_code();
  }
  LOWP_INLINE constexpr uint64_t max_code() const { return overflow_code() - 1; }
};

// The floating-point formats of arithmetic come first, from wide to narrow. Those after the
// integers are only stored: they are cast and quantized to. The constants below rest on this order.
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
  kFloat8E4M3FNUZ,
  kFloat8E5M2FNUZ,
  kFloat6E2M3FN,
  kFloat6E3M2FN,
  kFloat4E2M1FN,
  kFloat8E8M0FNU,
};
constexpr int kFloatTypes = kUint8;
// Arithmetic gives results in the first kFloatTypes types, and interpolation also in uint8.
constexpr int kResultTypes = kUint8 + 1;
constexpr int kTypes = kFloat8E8M0FNU + 1;
constexpr Type kFirstStored = Type(kInt64 + 1), kLastType = Type(kTypes - 1);
constexpr Type kLastFloat = Type(kFloatTypes - 1);

struct TypeRecord {
  Type type;
  const char* name;  // NumPy's
  int size;          // in bytes
  Format format;     // empty for an integer
};

// cuda/declarations.py lists the same names in the same order.
constexpr TypeRecord kTypeRecords[kTypes] = {
    {kFloat64, "float64", 8, {11, 52, true}},
    {kFloat32, "float32", 4, {8, 23, true}},
    {kFloat16, "float16", 2, {5, 10, true}},
    {kBfloat16, "bfloat16", 2, {8, 7, true}},
    {kFloat8E4M3FN, "float8_e4m3fn", 1, {4, 3, false}},
    {kFloat8E5M2, "float8_e5m2", 1, {5, 2, true}},
    {kUint8, "uint8", 1, {}},
    {kInt8, "int8", 1, {}},
    {kUint16, "uint16", 2, {}},
    {kInt16, "int16", 2, {}},
    {kUint32, "uint32", 4, {}},
    {kInt32, "int32", 4, {}},
    {kUint64, "uint64", 8, {}},
    {kInt64, "int64", 8, {}},
    {kFloat8E4M3FNUZ, "float8_e4m3fnuz", 1, {4, 3, false, kNegativeZero}},
    {kFloat8E5M2FNUZ, "float8_e5m2fnuz", 1, {5, 2, false, kNegativeZero}},
    {kFloat6E2M3FN, "float6_e2m3fn", 1, {2, 3, false, kNan}},
    {kFloat6E3M2FN, "float6_e3m2fn", 1, {3, 2, false, kNan}},
    {kFloat4E2M1FN, "float4_e2m1fn", 1, {2, 1, false, kNan}},
    {kFloat8E8M0FNU, "float8_e8m0fnu", 1, {8, 0, false, kZero}},
};

template <Type... T>
struct TypeList {};

// The TypeList of First to Last, both included.
template <Type First, Type Last, Type... Later>
LOWP_INLINE constexpr auto type_range() {
  static_assert(kTypeRecords[Last].type == Last, "kTypeRecords must have the order of Type");
  if constexpr (First == Last) {
    return TypeList<First, Later...>();
  } else {
    return type_range<First, Type(Last - 1), Last, Later...>();
  }
}

// These copy one column of the records, so that device code holds no more than it reads.
template <Type... T>
LOWP_INLINE constexpr int size_among(TypeList<T...>, Type type) {
  constexpr int sizes[] = {kTypeRecords[T].size...};
  return sizes[type];
}

template <Type... T>
LOWP_INLINE constexpr Format format_among(TypeList<T...>, Type type) {
  constexpr Format formats[] = {kTypeRecords[T].format...};
  return formats[type];
}

LOWP_INLINE constexpr int size_of(Type type) {
  return size_among(type_range<kFloat64, kLastType>(), type);
}

LOWP_INLINE constexpr Format format_of(Type type) {
  return format_among(type_range<kFloat64, kLastType>(), type);
}

}  // namespace lowp
