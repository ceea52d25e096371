// Rounds one result that is known as a Twofold, the sum of two doubles, with an error bound. If
// both ends of its interval round alike, the result is *decided*. The neural network layers of the
// cpp and cuda backends end in this step. A *code* is a number's bits in its format.
#pragma once

#include "lowp/math/twofold.h"
#include "lowp/real.h"

namespace lowp {

using math::Twofold;

// A generous bound on the relative error of a few operations on Twofolds: 256 times 2^-106.
constexpr double kTwofoldError = 0x1p-98;
// The same for one call of the C library's or CUDA's exp, log or log1p, and a few roundings: 16
// times 2^-53. It rests on the libraries' accuracy, and is not proved here.
constexpr double kLibraryError = 0x1p-49;

// The true value is within `error` of `value`.
struct Bounded {
  Twofold value;
  double error;
};

// An Estimate's error is itself a rounded sum, which doubling covers.
LOWP_INLINE Bounded bounded(const Estimate<double>& sum) {
  return {math::exact_sum(sum.high, sum.low), 2 * sum.error};
}

// Adds a * b as its rounded value and the remainder, which is exact unless it underflows.
LOWP_INLINE void add_product(Estimate<double>& sum, double a, double b) {
  const double product = a * b;
  sum.add(product), sum.add(fma(a, b, -product));
}

// above / below, for a positive `below` whose own error the caller must add. The error stays zero
// where the quotient is plainly exact, which decides a tie. 1.01 is a margin for leaving out
// below.low and for the roundings of the bound.
LOWP_INLINE Bounded quotient(const Bounded& above, Twofold below) {
  const Twofold value = above.value / below;
  const bool is_exact =
      above.value.high == 0 || (above.value.low == 0 && below.low == 0 && value.low == 0);
  return {value,
          1.01 * above.error / below.high + (is_exact ? 0 : kTwofoldError * fabs(value.high))};
}

// Rounds a finite x to nearest even. round_to takes digits, exponent, sign and a sticky bit.
LOWP_INLINE uint64_t code_of(double x, Format format) {
  if (x == 0) return math::has_sign(x) ? format.sign_bit() : 0;
  const Dyadic parts(fabs(x));
  return round_to(format, {Uint128(parts.digits), parts.exponent, x < 0, false});
}

// A result's bits. They are proved to be correctly rounded only if `is_made`.
struct Decision {
  uint64_t code;
  bool is_made;
};

// base + term, rounded to a format narrower than double, if the error allows. However small the
// term is, it decides a tie that the base is on. An exact zero is positive.
LOWP_INLINE Decision decide_sum(double base, const Bounded& term, Format format) {
  const double high = term.value.high, low = term.value.low;
  if (!(fabs(base + high + term.error) < infinity())) return {0, false};
  // The second term covers the rounding of low - reach and low + reach. Each end is rounded to odd,
  // so that rounding it again to the format does no harm. Adding 0.0 turns -0 into +0.
  const double reach = term.error == 0 ? 0 : term.error + 0x1p-51 * fabs(low);
  const uint64_t lower =
      code_of(math::to_odd(base + math::exact_sum(high, low - reach)) + 0.0, format);
  return {lower,
          lower == code_of(math::to_odd(base + math::exact_sum(high, low + reach)) + 0.0, format)};
}

}  // namespace lowp
