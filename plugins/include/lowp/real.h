// Rounds an exact result, held in integers, to any format. Exact sums and quotients end here.
#pragma once

#include "lowp/format.h"

namespace lowp {

// The magnitude is digits * 2^exponent, plus less than 2^exponent more if `sticky`. Digits are
// binary. A sticky value has at least two more of them than the format that it is rounded to.
struct Real {
  Uint128 digits;
  int exponent;
  bool negative, sticky;
};

// Divides x, which has 128 digits or is zero, by 0 < divisor < 2^63.
LOWP_INLINE Real divide(Real x, uint64_t divisor) {
  const Uint128 quotient = x.digits / divisor;
  return {quotient, x.exponent, x.negative, x.sticky || quotient * divisor != x.digits};
}

// The root of x, which has 128 digits or is zero, and is not negative.
LOWP_INLINE Real square_root(Real x) {
  if (x.digits == 0) return x;
  // Dropping two or three bits makes the exponent even, and keeps root * root from overflowing.
  const int dropped = 2 + (x.exponent & 1);
  const Uint128 square = x.digits >> dropped;
  // A Newton step from a 53-bit guess lands on the integer root or just above it.
  Uint128 root = uint64_t(sqrt(double(uint64_t(square >> 64))) * 0x1p32);
  root = (root + square / root) / 2;
  while (root * root > square) --root;
  const bool sticky = x.sticky || (root * root) << dropped != x.digits;
  return {root, (x.exponent + dropped) / 2, false, sticky};
}

// The bits of an infinity or a NaN in the format.
LOWP_INLINE uint64_t code_of_special(Format format, double x) {
  return x != x ? format.nan_code() : format.overflow_code() | (x < 0 ? format.sign_bit() : 0);
}

// The bits of x in the format: to nearest, ties to even.
LOWP_INLINE uint64_t round_to(Format format, Real x) {
  const uint64_t sign = x.negative ? format.sign_bit() : 0;
  if (x.digits == 0) return sign;
  const int leading = x.exponent + bit_length(x.digits) - 1;
  if (leading > format.max_exponent()) return sign | format.overflow_code();
  const int binade = greater(leading, format.min_exponent());
  const int dropped = binade - format.fraction_bits - x.exponent;
  if (dropped > 128) return sign;
  uint64_t kept;
  if (dropped <= 0) {
    kept = uint64_t(x.digits) << -dropped;
  } else {
    const Uint128 halves = x.digits >> (dropped - 1);
    const bool above_tie = x.sticky || halves << (dropped - 1) != x.digits;
    kept = uint64_t(halves >> 1);
    kept += (halves & 1) && (above_tie || (kept & 1));
  }
  // The leading bit of `kept`, and a carry out of it, each add one to the exponent field.
  const uint64_t code = (uint64_t(binade - format.min_exponent()) << format.fraction_bits) + kept;
  return sign | lesser(code, format.overflow_code());
}

// x to the nearest whole number, ties to even, and clamped to [0, 255].
LOWP_INLINE uint64_t round_to_uint8(Real x) {
  // Scaled so that 1 is the smallest subnormal double, whose code is then the rounded value.
  x.exponent -= 1074;
  return x.negative ? 0 : lesser<uint64_t>(round_to(format_of(kFloat64), x), 255);
}

// A finite double, not zero, as an odd integer times a power of two.
struct Dyadic {
  LOWP_INLINE explicit Dyadic(double x) {
    const uint64_t bits = bit_cast<uint64_t>(x), field = bits >> 52 & 0x7ff;
    const uint64_t size = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{field != 0} << 52;
    const int zeros = bit_length(size & (0 - size)) - 1;
    digits = int64_t(size >> zeros) * (x < 0 ? -1 : 1);
    // 1075 is the bias, 1023, plus the 52 bits of fraction.
    exponent = greater(int(field), 1) - 1075 + zeros;
  }
  int64_t digits;
  int exponent;
};

}  // namespace lowp
