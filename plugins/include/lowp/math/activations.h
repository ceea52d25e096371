// GELU and SiLU. Each is x times a gate between 0 and 1, and takes a float's value. `estimate` runs
// in double. `settle` runs in a Twofold (two doubles), where the estimate is too near a tie to
// round. `fast` runs in float, within kFastUlp, except where `is_beyond_fast`. T is a scalar or a
// vector. Each worst input is measured over every float. functions.h has the whole contract.
//
// `estimate` and `settle` raise x to a floor (-110, -11 or -15) below which every float result
// rounds to -0. That gives the limit at -infinity. As far above zero, the gate rounds to 1.
#pragma once

#include "lowp/math/exponentials.h"

namespace lowp::math {

// 1 / (1 + e^-x). x.low is so small that e^-x.low is 1 - x.low. exact_sum adds with no rounding.
LOWP_INLINE Twofold twofold_logistic(Twofold x) {
  return 1 / (1 + Exp::settle(-x.high) * exact_sum(1, -x.low));
}

struct Silu : Unary {
  static constexpr const char* kName = "silu";

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    return greater(T(-110), x) * Sigmoid::estimate(x);
  }

  static LOWP_INLINE Twofold settle(double x) { return greater(-110.0, x) * twofold_logistic(x); }

  // The worst input is -0x1.0af0b8p+4, at 2.403 ULP.
  static constexpr double kFastUlp = 2.5;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    return x / (1 + Exponential<T>(-x).value());
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return Exp::is_beyond_fast(x);
  }
};

// The gate is (1 + tanh(u)) / 2, which is the logistic function of 2u = x * slope. The slope is
// kGeluLinear + kGeluCubic * x^2. A constant's Low part is what rounding it to double left out.
struct GeluTanh : Unary {
  static constexpr const char* kName = "gelu_tanh";

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    x = greater(T(-11), x);
    return x * Sigmoid::estimate(x * multiply_add(x * x, T(kGeluCubic), T(kGeluLinear)));
  }

  static LOWP_INLINE Twofold settle(double x) {
    x = greater(-11.0, x);
    const double r = lesser(11.0, x);
    const Twofold slope =
        Twofold(kGeluCubic, kGeluCubicLow) * (r * r) + Twofold(kGeluLinear, kGeluLinearLow);
    return x * twofold_logistic(slope * r);
  }

  // The exponential magnifies the error of its argument, so that is held in two floats, high + low.
  // `lost` gathers the slope's rounding errors. Within 9 of zero, e^-high is a normal float.
  // The worst input is -0x1.4022cp+2, at 2.939 ULP.
  static constexpr double kFastUlp = 3;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    // The slope is under 8, so its ULP divides 2^-20. The linear term is rounded to a multiple of
    // 2^-20, so that their difference is exact.
    constexpr float linear = float(int(kGeluLinear * 0x1p20 + 0.5)) * 0x1p-20f,
                    cubic = float(kGeluCubic);
    T r = lesser(T(9), x), square = r * r, slope = multiply_add(square, T(cubic), T(linear));
    T lost = multiply_add(square, T(cubic), linear - slope);
    lost = multiply_add(multiply_add(r, r, -square), T(cubic), lost);
    lost = multiply_add(square, T(float(kGeluCubic - cubic)), lost);
    T high = r * slope,
      low = multiply_add(r, lost + float(kGeluLinear - linear), multiply_add(r, slope, -high));
    T power = Exponential<T>(-high).value();
    return x / (1 + multiply_add(power, -low, power));
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return x < -9;
  }
};

// The gate is the normal distribution. Its tail beyond t is e^(-t^2 / 2) times a smooth factor,
// which is fitted by a quotient of polynomials, `above` over `below`.
struct Gelu : Unary {
  static constexpr const char* kName = "gelu";

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    T t = lesser(T(15), absolute(x));
    T tail = Exponential<T>(t * t * -0.5).value() * (normal_tail_above(t) / normal_tail_below(t));
    return greater(T(-15), x) * select(has_sign(x), tail, 1 - tail);
  }

  // Below 4 a series, summed to a Twofold's 104 bits, of which at most 15 cancel. From 4 on,
  // Laplace's continued fraction, whose error after n terms is about e^(-2 t sqrt(n)): 100 suffice.
  static LOWP_INLINE Twofold settle(double x) {
    const double r = greater(-15.0, lesser(15.0, x)), t = absolute(r);
    const Twofold density = twofold_exp(r * r * -0.5) * Twofold(kNormalPeak, kNormalPeakLow);
    if (t < 4) {
      Twofold term = r, sum = r;
      for (int n = 3; absolute(term.high) > 0x1p-104 * absolute(sum.high); n += 2) {
        term = term * (Twofold(r * r) / n), sum = sum + term;
      }
      return x * (0.5 + density * sum);
    }
    Twofold fraction = t;
    for (int n = 100; n > 0; --n) fraction = t + n / fraction;
    return x < 0 ? r * density / fraction : x * (1 - density / fraction);
  }

  // The worst input is -0x1.729cb2p+3, at 7.110 ULP.
  static constexpr double kFastUlp = 7.2;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    // Up to 13 the power is a normal float, and up to 12 so is the tail.
    T t = lesser(T(13), absolute(x)), half = t * -0.5f, exponent = t * half;
    T power = Exponential<T>(exponent).value();
    // The exponent was rounded by some d, and e^d is 1 + d.
    power = multiply_add(power, multiply_add(t, half, -exponent), power);
    T tail = power * (float_normal_tail_above(t) / float_normal_tail_below(t));
    return x * select(has_sign(x), tail, 1 - tail);
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return x < -12;
  }
};

using Activations = FunctionList<Silu, GeluTanh, Gelu>;

}  // namespace lowp::math
