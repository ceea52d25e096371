// Numbers of about 104 bits, held in two doubles (double-double arithmetic). They serve the few
// results whose estimate in one double is too near a tie to round.
#pragma once

#include "lowp/estimate.h"
#include "lowp/math/coefficients.h"

namespace lowp::math {

// The value is high + low. `high` is that sum rounded to double, and `low` is what remains.
struct Twofold {
  double high, low;
  LOWP_INLINE constexpr Twofold(double first, double second = 0) : high(first), low(second) {}
};

// a + b with no rounding. add_with_error leaves the rounded sum in `a`, and returns what it lost.
LOWP_INLINE Twofold exact_sum(double a, double b) {
  const double lost = add_with_error(a, b);
  return {a, lost};
}

LOWP_INLINE Twofold operator-(Twofold x) { return {-x.high, -x.low}; }

LOWP_INLINE Twofold operator+(Twofold a, Twofold b) {
  const Twofold highs = exact_sum(a.high, b.high), lows = exact_sum(a.low, b.low);
  const Twofold most = exact_sum(highs.high, highs.low + lows.high);
  return exact_sum(most.high, most.low + lows.low);
}

LOWP_INLINE Twofold operator-(Twofold a, Twofold b) { return a + -b; }

LOWP_INLINE Twofold operator*(Twofold a, Twofold b) {
  const double product = a.high * b.high, lost = fma(a.high, b.high, -product);
  return exact_sum(product, lost + (a.high * b.low + a.low * b.high));
}

LOWP_INLINE Twofold operator/(Twofold a, Twofold b) {
  const double guess = a.high / b.high;
  const double rest = fma(-guess, b.high, a.high) + (a.low - guess * b.low);
  return exact_sum(guess, rest / b.high);
}

// Rounded to odd, so that a later rounding to float or narrower acts as the only one.
LOWP_INLINE double to_odd(Twofold x) {
  if (x.low == 0) return x.high;
  // A `low` of the other sign puts the value nearer to zero than `high`, so truncation steps back.
  return with_bits((bits_of(x.high) - ((x.low < 0) != (x.high < 0))) | 1);
}

struct EvenAndOdd {
  Twofold even, odd;
};

// cos (`even`) and sin (`odd`) if `circular`, and otherwise cosh and sinh, for |x| < 4. It stops at
// 2^-108 of x, just below a Twofold's last bit. However small x is, the terms up to x^3 are taken:
// they decide a result that would otherwise be a tie.
LOWP_INLINE EvenAndOdd taylor_series(Twofold x, bool circular) {
  Twofold sums[2] = {1, x}, term = x;
  for (int n = 2; n <= 3 || absolute(term.high) > 0x1p-108 * absolute(x.high); ++n) {
    term = term * (x / double(circular && n % 2 == 0 ? -n : n));
    sums[n % 2] = sums[n % 2] + term;
  }
  return {sums[0], sums[1]};
}

}  // namespace lowp::math
