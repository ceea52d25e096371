// Exponentials, logarithms and their relatives, of floats. Each function is a struct with:
// - `estimate`, in double, within 2^-41 of the result. That nearly always decides the rounding.
// - `settle`, in a Twofold (two doubles, about 104 bits), for the other inputs, which are finite.
// - `fast`, in float, within kFastUlp. Each worst input is measured over every float.
// - `is_beyond_fast`, true for the inputs that `fast` does not cover, which get the exact result.
// T is a scalar or a vector, and Lane<T> is its element. An octave is a factor of two. Fitted
// polynomials, such as expm1_tail, come from coefficients.h.
#pragma once

#include "lowp/math/function_list.h"
#include "lowp/math/twofold.h"

namespace lowp::math {

// Returns r, with |r| <= ln(2) / 2, and sets scale to the power of two for which e^x = scale * e^r.
// The caller must keep x where that power is a normal number.
template <class T>
LOWP_INLINE T reduce_exponent(T x, T& scale) {
  // Adding this rounds x / ln(2) to a whole number, and leaves it in the lowest bits with the
  // exponent's bias added. A shift then makes those bits the exponent field of scale.
  constexpr Lane<T> rounder = kRounder<T> + kBias<T>;
  T biased = multiply_add(x, T(Lane<T>(kOneOverLn2)), T(rounder)), octaves = biased - rounder;
  T r = multiply_add(octaves, T(-Lane<T>(kLn2)), x);
  if constexpr (!kIsDouble<T>) r = multiply_add(octaves, T(-kFloatLn2Low), r);
  scale = with_bits(bits_of(biased) << kFractionBits<T>);
  return r;
}

// e^x is scale * (1 + excess).
template <class T>
struct Exponential {
  T scale, excess;

  LOWP_INLINE explicit Exponential(T x) {
    T r = reduce_exponent(x, scale);
    excess = multiply_add(expm1_tail(r), r * r, r);
  }

  LOWP_INLINE T value() { return multiply_add(scale, excess, scale); }
  LOWP_INLINE T value_less_one() { return multiply_add(scale, excess, scale - 1); }
};

// Clamps x to 110 either way, a round number beyond which e^x overflows a float, or rounds to zero
// in one. NaN passes through.
template <class T>
LOWP_INLINE T within_exp_range(T x) {
  return greater(T(-110), lesser(T(110), x));
}

// e^x, reduced as in reduce_exponent. The series gives cosh (`even`) and sinh (`odd`) of the rest.
LOWP_INLINE Twofold twofold_exp(double x) {
  const double biased = x * kOneOverLn2 + (kRounder<double> + kBias<double>);
  const double octaves = biased - (kRounder<double> + kBias<double>);
  const EvenAndOdd parts = taylor_series(x - octaves * Twofold(kLn2, kLn2Low), false);
  return (parts.even + parts.odd) * with_bits(bits_of(biased) << kFractionBits<double>);
}

// e^x - 1. Near zero the subtraction would cancel, so there it is 2 sinh(x / 2) e^(x / 2).
LOWP_INLINE Twofold twofold_expm1(double x) {
  if (absolute(x) > 1) return twofold_exp(x) - 1;
  const EvenAndOdd parts = taylor_series(x / 2, false);
  return 2 * parts.odd * (parts.even + parts.odd);
}

struct Exp : Unary {
  static constexpr const char* kName = "exp";

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    return Exponential<T>(within_exp_range(x)).value();
  }

  static LOWP_INLINE Twofold settle(double x) { return twofold_exp(within_exp_range(x)); }

  // The worst input is 0x1.abae6p+4, at 1.031 ULP.
  static constexpr double kFastUlp = 1.1;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    return Exponential<T>(x).value();
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return absolute(x) > 87;  // Up to here, the scale is a normal float.
  }
};

struct Expm1 : Unary {
  static constexpr const char* kName = "expm1";

  // Zero is returned as it is, because the sums in Exponential would turn -0 into +0.
  template <class T>
  static LOWP_INLINE T evaluate(T x) {
    return select(x == 0, x, Exponential<T>(x).value_less_one());
  }

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    return evaluate(within_exp_range(x));
  }

  static LOWP_INLINE Twofold settle(double x) { return twofold_expm1(within_exp_range(x)); }

  // The worst input is 0x1.907d84p-2, at 1.522 ULP.
  static constexpr double kFastUlp = 1.6;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    return evaluate(greater(T(-20), x));  // From there down, the result rounds to -1.
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return x > 87;
  }
};

struct Log : Unary {
  static constexpr const char* kName = "log";

  // A positive, normal x is 2^octaves * the result, which is within a factor of sqrt(2) of 1.
  template <class T>
  static LOWP_INLINE T split(T x, T& octaves) {
    // Adding the distance from sqrt(1/2) to 1 to the bits makes the exponent field step at sqrt(2).
    // Put into the lowest bits of `whole`, that field becomes a floating-point number.
    constexpr Lane<T> whole = Lane<T>(uint64_t{1} << kFractionBits<T>);
    const auto start = bits_of(Lane<T>(kRootHalf)), one = bits_of(Lane<T>(1));
    auto moved = bits_of(x) + (one - start);
    octaves = with_bits(moved >> kFractionBits<T> | bits_of(whole)) - (whole + kBias<T>);
    return with_bits((moved & (bits_of(Lane<T>(2)) - one - 1)) + start);
  }

  // The estimate for x = 2^octaves * (1 + r) / (1 - r). Only special values are read from x itself.
  template <class T>
  static LOWP_INLINE T estimate_from_parts(T x, T octaves, T r) {
    T y = multiply_add(octaves, T(kLn2), r * log_of_quotient(r * r));
    // A positive float's octaves are within 150 of zero. In double, those of zero, infinity, NaN
    // and a negative number are beyond 1000, so any limit between the two serves.
    auto is_special = absolute(octaves) > 200;
    if (any(is_special)) {
      y = select(is_special, select(x < 0, T(not_a_number()), x), y);
      y = select(x == 0, T(-infinity()), y);
    }
    return y;
  }

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    T octaves = 0, m = split(x, octaves);
    return estimate_from_parts(x, octaves, (m - 1) / (m + 1));
  }

  // One correction of the estimate: x = e^guess * (1 + excess), whose last factor's logarithm needs
  // two terms. The error is absolute, about 2^-104. Next to x = 1 a result is as small as 2^-24,
  // which leaves 80 right bits. A sweep of every float shows that they decide each rounding.
  static LOWP_INLINE Twofold settle(double x) {
    const double guess = estimate(x);
    const Twofold excess = x * twofold_exp(-guess) - 1;
    return guess + (excess - excess.high * excess.high / 2);
  }

  // The fast result for 2^octaves * (1 + r).
  template <class T>
  static LOWP_INLINE T fast_from_parts(T octaves, T r) {
    return multiply_add(octaves, T(kFloatLn2), multiply_add(log1p_tail(r), r * r, r));
  }

  // The worst input is 0x1.93dbdp-1, at 1.136 ULP.
  static constexpr double kFastUlp = 1.2;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    T octaves = 0, r = split(x, octaves) - 1;
    return fast_from_parts(octaves, r);
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    T octaves = 0;
    split(x, octaves);
    // split() needs a positive, normal x. Every other x gives more octaves than this.
    return absolute(octaves) > 125;
  }
};

struct Log1p : Unary {
  static constexpr const char* kName = "log1p";

  // 1 + x is 2^octaves * (1 + the result). The rounded sum only chooses the octaves, so a small x
  // keeps all its digits.
  template <class T>
  static LOWP_INLINE T split(T x, T& octaves) {
    T sum = 1 + x, m = Log::split(sum, octaves);
    // m and sum differ only in their exponents, so this is 2^-octaves.
    T scale = with_bits(bits_of(m) - bits_of(sum) + bits_of(Lane<T>(1)));
    return multiply_add(x, scale, scale - 1);
  }

  // Here and in `fast`, the sums would turn -0 into +0.
  template <class T>
  static LOWP_INLINE T estimate(T x) {
    T octaves = 0, r = split(x, octaves);
    return select(x == 0, x, Log::estimate_from_parts(1 + x, octaves, r / (r + 2)));
  }

  // One correction of the estimate: e^guess is (1 + x) * (1 - shortfall).
  static LOWP_INLINE Twofold settle(double x) {
    const double guess = estimate(x);
    const Twofold shortfall = (x - twofold_expm1(guess)) / exact_sum(1, x);
    return guess + (shortfall + shortfall.high * shortfall.high / 2);
  }

  // The worst input is 0x1.a83d26p-2, at 1.755 ULP.
  static constexpr double kFastUlp = 1.8;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    T octaves = 0, r = split(x, octaves);
    return select(x == 0, x, Log::fast_from_parts(octaves, r));
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return Log::is_beyond_fast(1 + x);
  }
};

struct Tanh : Unary {
  static constexpr const char* kName = "tanh";

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    // tanh(x) is (e^2x - 1) / (e^2x + 1). From 10 on, it rounds to 1 in a float.
    T size = lesser(T(10), absolute(x)), less_one = Exponential<T>(size + size).value_less_one();
    return flip_sign(less_one / (less_one + 2), bits_of(x));
  }

  static LOWP_INLINE Twofold settle(double x) {
    const Twofold power = twofold_exp(within_exp_range(x + x));
    return (power - 1) / (power + 1);
  }

  // The worst input is 0x1.fc1832p-5, at 2.566 ULP.
  static constexpr double kFastUlp = 2.6;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    return estimate(x);
  }
};

struct Sigmoid : Unary {
  static constexpr const char* kName = "sigmoid";

  // e^x / (e^x + 1) needs a division anyway, so e^r is taken as Pade's quotient of degree 5:
  // (even + r odd) / (even - r odd), with these whole coefficients. It errs by 2^-50.
  template <class T>
  static LOWP_INLINE T estimate(T x) {
    T scale = 0, r = reduce_exponent(within_exp_range(x), scale), square = r * r;
    T even = horner(square, 30240, 3360, 30), odd = multiply_add(square + 420, square, T(15120));
    T above = scale * multiply_add(r, odd, even);
    return above / (above + multiply_add(-r, odd, even));
  }

  static LOWP_INLINE Twofold settle(double x) { return 1 / (1 + Exp::settle(-x)); }

  // The worst input is -0x1.0a2bd8p+4, at 2.481 ULP.
  static constexpr double kFastUlp = 2.5;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    return 1 / (1 + Exponential<T>(-x).value());
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return Exp::is_beyond_fast(x);
  }
};

// From 4 on, erf rounds to 1 in a float.
struct Erf : Unary {
  static constexpr const char* kName = "erf";

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    T r = greater(T(-4), lesser(T(4), x)), square = r * r;
    return r * erf_above(square) / erf_below(square);
  }

  // Taylor's series. Its alternating terms cancel at most 20 of the 104 bits, so over 80 are right,
  // and terms under 2^-90 no longer count.
  static LOWP_INLINE Twofold settle(double x) {
    const double r = greater(-4.0, lesser(4.0, x));
    Twofold power = r, sum = r;
    for (int n = 1; absolute(power.high) > 0x1p-90 * absolute(r); ++n) {
      power = power * (Twofold(-r * r) / n);
      sum = sum + power / (2 * n + 1);
    }
    return sum * Twofold(kTwoOverRootPi, kTwoOverRootPiLow);
  }

  // The worst input is 0x1.0238c2p+0, at 2.304 ULP.
  static constexpr double kFastUlp = 2.4;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    // Above 1 the result is 1 - erfc. From 1 to 4, erfc falls from 0.16 to 1.5e-8, too steeply for
    // a short polynomial. Its eighth root only falls from 0.79 to 0.11, so that is fitted, and
    // three squarings take the place of an exponential.
    T size = lesser(T(4), absolute(x)), root = erfc_root(size - 1);
    root = root * root, root = root * root;
    T far = multiply_add(-root, root, T(1)), near = multiply_add(erf_tail(x * x), size, size);
    return flip_sign(select(size > 1, far, near), bits_of(x));
  }
};

using Exponentials = FunctionList<Exp, Expm1, Log, Log1p, Tanh, Sigmoid, Erf>;

}  // namespace lowp::math
