// The operations that the math functions are written in, for one float or double. A vector type
// that has the same ones runs the same source, and gets the same bits in each lane.
//
// In this folder no value of such a type is `const`: GCC 12 would keep it in memory.
#pragma once

#include "lowp/portable.h"

namespace lowp::math {

// Lane<T> is the type of one element of the vector T, or T itself for a scalar.
template <class T>
struct LaneOf {
  using Type = typename T::Lane;
};
template <>
struct LaneOf<float> {
  using Type = float;
};
template <>
struct LaneOf<double> {
  using Type = double;
};
template <class T>
using Lane = typename LaneOf<T>::Type;

template <class T>
constexpr bool kIsDouble = sizeof(Lane<T>) == sizeof(double);
template <class T>
constexpr int kFractionBits = kIsDouble<T> ? 52 : 23;
template <class T>
constexpr int kSignPlace = kIsDouble<T> ? 63 : 31;
template <class T>
constexpr int kBias = kIsDouble<T> ? 1023 : 127;
// Adding this rounds to a whole number, and leaves that number in the lowest bits. It is the middle
// of the binade whose ULP is 1, so the sum stays in that binade for either sign.
template <class T>
constexpr Lane<T> kRounder = Lane<T>(kIsDouble<T> ? 0x1.8p52 : 0x1.8p23);

LOWP_INLINE uint32_t bits_of(float x) { return bit_cast<uint32_t>(x); }
LOWP_INLINE uint64_t bits_of(double x) { return bit_cast<uint64_t>(x); }
LOWP_INLINE float with_bits(uint32_t bits) { return bit_cast<float>(bits); }
LOWP_INLINE double with_bits(uint64_t bits) { return bit_cast<double>(bits); }

// a * b + c. In float it must be fused. In double every bound also holds if it is not.
LOWP_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
LOWP_INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// For a vector, any() asks whether some lane is true, and select() chooses lane by lane.
LOWP_INLINE bool any(bool condition) { return condition; }
LOWP_INLINE bool has_sign(float x) { return bits_of(x) >> 31; }
LOWP_INLINE bool has_sign(double x) { return bits_of(x) >> 63; }

template <class T>
LOWP_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
LOWP_INLINE T absolute(T x) {
  return with_bits(bits_of(x) & ~bits_of(-Lane<T>(0)));
}

// x, negated where the highest of these bits is set.
template <class T, class Bits>
LOWP_INLINE T flip_sign(T x, Bits bits) {
  return with_bits(bits_of(x) ^ (bits & bits_of(-Lane<T>(0))));
}

// c0 + x * (c1 + x * (...)).
template <class T, class... More>
LOWP_INLINE T horner(T x, Lane<T> first, More... more) {
  if constexpr (sizeof...(more) == 0) {
    return T(first);
  } else {
    return multiply_add(horner(x, more...), x, T(first));
  }
}

}  // namespace lowp::math
