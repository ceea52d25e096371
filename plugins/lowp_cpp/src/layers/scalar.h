// One result at a time, in two doubles with a bound.
#pragma once

#include "lowp/math/twofold.h"
#include "lowp/real.h"
#include "runtime/array.h"
#include "runtime/isa.h"

namespace lowp {

using math::Twofold;

// A generous bound on the relative error of a few operations on Twofolds.
constexpr double kTwofoldError = 0x1p-98;
// The same for one call of the C library's exp, log or log1p, and a few roundings.
constexpr double kLibraryError = 0x1p-49;

struct Bounded {
  Twofold value;
  double error;
};

inline Bounded bounded(const Estimate<double>& sum) {
  return {math::exact_sum(sum.high, sum.low), 2 * sum.error};
}

inline void add_product(Estimate<double>& sum, double a, double b) {
  const double product = a * b;
  sum.add(product), sum.add(fma(a, b, -product));
}

// The error stays zero where the quotient is plainly exact, which decides a tie.
inline Bounded quotient(const Bounded& above, Twofold below) {
  const Twofold value = above.value / below;
  const bool is_exact =
      above.value.high == 0 || (above.value.low == 0 && below.low == 0 && value.low == 0);
  return {value,
          1.01 * above.error / below.high + (is_exact ? 0 : kTwofoldError * fabs(value.high))};
}

inline double element_at(const char* elements, Type type, int64_t index) {
  float x;
  if (type == kFloat32) {
    memcpy(&x, elements + 4 * index, 4);
  } else {
    kernels().cast.to_float[type](elements + index * size_of(type), &x, 1);
  }
  return x;
}

inline uint64_t code_of(double x, Type type) {
  const Format format = format_of(type);
  if (x == 0) return signbit(x) ? format.sign_bit() : 0;
  const Dyadic parts(x);
  return round_to(format, {Uint128(llabs(parts.digits)), parts.exponent, x < 0, false});
}

// Stores base + term, rounded to a format narrower than double, if the error allows. However small
// the term is, it decides a tie that the base is on. An exact zero is positive.
inline bool store_sum(double base, const Bounded& term, Type type, char* out) {
  const auto [high, low] = term.value;
  if (!isfinite(base + high + term.error)) return false;
  const double reach = term.error == 0 ? 0 : term.error + 0x1p-51 * fabs(low);
  const auto code = [&, high = high](double rest) {
    return code_of(math::to_odd(base + math::exact_sum(high, rest)) + 0.0, type);
  };
  const uint64_t lower = code(low - reach);
  store_code(out, lower, type);
  return lower == code(low + reach);
}

}  // namespace lowp
