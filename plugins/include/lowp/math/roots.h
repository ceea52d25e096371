// The reciprocal square root, 1 / sqrt(x). Rsqrt takes a float's value. Its `estimate` runs in
// double. `settle` runs in a Twofold (two doubles), where the estimate is too near a tie to round.
// `fast` runs in float, within kFastUlp, except where `is_beyond_fast`. T is a scalar or a vector.
//
// Rsqrt needs no division and no root instruction, which are slow. It takes a guess from the bits
// of x, and corrects it by the series 1 / sqrt(1 - e) = 1 + e/2 + 3e^2/8 + 5e^3/16 + ...
#pragma once

#include "lowp/math/function_list.h"
#include "lowp/math/twofold.h"

namespace lowp::math {

struct Rsqrt : Unary {
  static constexpr const char* kName = "rsqrt";

  // Halving and negating the bits halves and negates the exponent. `start` is the well-known
  // constant of the "fast inverse square root". For any normal x, it leaves the guess within 3.5%
  // of the result, and so its residual within 0.07.
  template <class T>
  static LOWP_INLINE T guess(T x) {
    constexpr uint64_t start = kIsDouble<T> ? 0x5fe6eb50c7b537a9 : 0x5f375a86;
    using Bits = decltype(bits_of(Lane<T>()));
    return with_bits(Bits(start) - (bits_of(absolute(x)) >> 1));
  }

  // e = 1 - x y^2, so that the result is y / sqrt(1 - e).
  template <class T>
  static LOWP_INLINE T residual(T x, T y) {
    return multiply_add(-(x * y), y, T(1));
  }

  // A residual above 1/8 is too large for the series. That holds for zero, infinity, negative
  // numbers and all but the largest subnormal ones, and for NaN, which `lesser` turns into 1.
  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return lesser(absolute(residual(x, guess(x))), T(1)) > 0.125f;
  }

  // The series, cut after e^3 and then after e^2, errs by under 2^-49 for a normal x, and by under
  // 2^-39 for a subnormal one. Rounding x * y adds half an ULP at most, and so does the last sum.
  // The worst input is 0x1.000174p+0, at 0.997 ULP.
  static constexpr double kFastUlp = 1;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    T y = guess(x), e = residual(x, y);
    y = multiply_add(y * e, horner(e, 0.5f, 0.375f, 0.3125f), y);
    e = residual(x, y);
    return multiply_add(y * e, horner(e, 0.5f, 0.375f), y);
  }

  // The same steps in double, where every float is a normal number, are within 2^-48.
  template <class T>
  static LOWP_INLINE T estimate(T x) {
    T y = fast(x);
    auto is_special = is_beyond_fast(x);
    if (any(is_special)) {
      y = select(is_special, select(x > 0, T(0), T(not_a_number())), y);
      y = select(x == 0, flip_sign(T(infinity()), bits_of(x)), y);
    }
    return y;
  }

  // One of Newton's steps, to within 2^-94. That decides every float: for a midpoint m, which has
  // 25 bits, 1 - x m^2 is a multiple of 2^-74 and is not zero.
  static LOWP_INLINE Twofold settle(double x) {
    const double y = estimate(x);
    return y + (1 - Twofold(y) * y * x) * (y / 2);
  }
};

using Roots = FunctionList<Rsqrt>;

// 1 / sqrt(x), correctly rounded to double. Two roundings leave it within two ULPs, and integers
// then tell exactly which side of each neighbouring midpoint the result is on.
LOWP_INLINE double rsqrt_of_double(double x) {
  if (!(x > 0 && x < infinity())) return 1 / sqrt(x);
  int exponent;
  double fraction = frexp(x, &exponent);
  if (exponent & 1) fraction /= 2, ++exponent;
  // Now x is fraction * 2^exponent, and 1 / sqrt(fraction) is in (1, 2], where a ULP is 2^-52.
  const uint64_t whole = uint64_t(fraction * 0x1p54);
  uint64_t digits = uint64_t(0x1p52 / sqrt(fraction));
  // The result is above n * 2^-53 if n^2 * whole < 2^160. The two sides differ by less than 2^112,
  // so the product's lowest 128 bits, read as a signed number, are their difference.
  const auto is_above = [whole](uint64_t n) { return Uint128(n) * n * whole >> 127 != 0; };
  while (is_above(2 * digits + 1)) ++digits;
  while (!is_above(2 * digits - 1)) --digits;
  return ldexp(double(digits), -52 - exponent / 2);
}

}  // namespace lowp::math
