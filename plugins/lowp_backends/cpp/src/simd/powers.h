// What the loops of softmax share, whether a row lies along the lanes or each lane has its own. A
// row's top is its largest element, and a power is e^(x - top).
#pragma once

#include "simd/chunks.h"
#include "simd/lanes.h"

namespace lowp::LOWP_ISA {

#if LOWP_AVX512
// e^x as 2^(k / 16) * e^r, with |r| <= a = ln(2) / 32. Two registers hold the 16 roots of two,
// which saves a third of the multiplications. The series' term r^6 / 720 is folded into the lower
// ones by Chebyshev's polynomial, which errs by a^6 / 11520 = 2^-46.7. With the next term and the
// roundings that is 2^-46.4, and so within what kPowerError allows a polynomial.
LOWP_INLINE DoubleLanes exponential(DoubleLanes x) {
  constexpr double a = math::kLn2 / 32, rounder = math::kRounder<double>;
  // Adding k << 48 to a root's bits multiplies it by 2^(k >> 4), once k % 16 << 48 is taken off.
  const U64 places = U64{0, 1, 2, 3, 4, 5, 6, 7} << 48;
  const F64 first = F64(U64(F64{0x1.0000000000000p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0,
                                0x1.2387a6e756238p+0, 0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0,
                                0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0}) -
                        places);
  const F64 second = F64(U64(F64{0x1.6a09e667f3bcdp+0, 0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0,
                                 0x1.9c49182a3f090p+0, 0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0,
                                 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0}) -
                         places - (uint64_t{8} << 48));
  DoubleLanes biased = multiply_add(x, DoubleLanes(16 * math::kOneOverLn2), DoubleLanes(rounder));
  DoubleLanes r = multiply_add(biased - rounder, DoubleLanes(-2 * a), x), scale;
  four_times([&](int n) LOWP_LAMBDA {
    const U64 k = U64(biased.v[n]);
    scale.v[n] = F64(U64(_mm512_permutex2var_pd(first, __m512i(k), second)) + (k << 48));
  });
  return scale * math::horner(r, 1, 1, 0.5 - a * a * a * a / 1280, 1.0 / 6, 1.0 / 24 + a * a / 480,
                              1.0 / 120);
}
#else
LOWP_INLINE DoubleLanes exponential(DoubleLanes x) {
  return math::Exponential<DoubleLanes>(x).value();
}
#endif

// Raising the exponent to -kDeepest keeps the power normal, yet far too small to show in a float.
//
// In a logarithm such a power counts as true, unless the row's top is its only finite element. Up
// to 2^64 of them are lost in the error of a sum over 2^-700. A smaller sum matters only by being
// positive: elements and midpoints are multiples of 2^-150, so all logarithms between that and zero
// give the same results.
LOWP_INLINE DoubleLanes power_of(DoubleLanes exponent) {
  return exponential(greater(DoubleLanes(-kDeepest<double>), exponent));
}

// Rounds log_softmax's results, shifted - logarithm, and marks those in doubt. `shifted` is x - top
// in double, and minus the logarithm is between `less` and `more`. 2^-51 covers the roundings.
//
// In a peaked row the logarithm is tiny, and x - top is often a midpoint. The result is strictly
// below x - top, so it rounds no higher than shifted * (1 + 2^-52), as no midpoint lies between the
// two. If the exponents of x and the top differ by up to 26, `shifted` is exact, and over 2^-51 of
// itself from any other midpoint. Otherwise it is beside the larger operand, and far from them all.
template <Type T>
LOWP_INLINE uint32_t store_log_shares(char* out, DoubleLanes shifted, DoubleLanes less,
                                      DoubleLanes more) {
  Doubles lower, upper;
  four_times([&](int n) LOWP_LAMBDA {
    const F64 x = shifted.v[n];
    lower.v[n] = multiply_add(x, splat<F64>(1 + 0x1p-51), less.v[n]);
    upper.v[n] = min(multiply_add(x, splat<F64>(1 - 0x1p-51), more.v[n]), x * (1 + 0x1p-52));
  });
  return store_between<T>(out, lower, upper);
}

}  // namespace lowp::LOWP_ISA
