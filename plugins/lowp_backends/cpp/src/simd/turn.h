// Transposes a square block of numbers in vector registers.
#pragma once

#include "simd/vec.h"

namespace lowp::LOWP_ISA {

// The shuffle that exchanges the off-diagonal blocks of Size 32-bit lanes between two vectors. It
// gives the source of lane i of the first result, or of the second if Upper. From kLanes on, a
// source is in the second vector.
template <int Size, bool Upper>
constexpr int exchanged(int i) {
  const bool second = i / Size % 2;
  return second ? kLanes + i - (Upper ? 0 : Size) : i + (Upper ? Size : 0);
}

// Transposes a square whose side is one vector. A pitch is the elements from one row to the next.
template <class Number>
LOWP_INLINE void turn(const Number* in, int64_t in_pitch, Number* out, int64_t out_pitch) {
  using V = Vector<Number>;
  constexpr int width = kWidth<Number>;
#if LOWP_AVX2
  // Loading halves leaves only the shuffles that stay within a half, which are the quick ones.
  for (int half = 0; half < width; half += width / 2) {
    const auto row = [=](int r) {
      return V(_mm256_set_m128(load<__m128>(in + (r + width / 2) * in_pitch + half),
                               load<__m128>(in + r * in_pitch + half)));
    };
    Number* const to = out + half * out_pitch;
    if constexpr (sizeof(Number) == 8) {
      const V a = row(0), b = row(1);
      store(to, _mm256_unpacklo_pd(a, b)), store(to + out_pitch, _mm256_unpackhi_pd(a, b));
    } else {
      const V a = row(0), b = row(1), c = row(2), d = row(3);
      // In each half, 0x44 takes lanes 0 and 1 of both operands, 0xee 2 and 3, 0x88 0 and 2, and
      // 0xdd 1 and 3.
      const V low = _mm256_shuffle_ps(a, b, 0x44), next_low = _mm256_shuffle_ps(c, d, 0x44);
      const V high = _mm256_shuffle_ps(a, b, 0xee), next_high = _mm256_shuffle_ps(c, d, 0xee);
      store(to, _mm256_shuffle_ps(low, next_low, 0x88));
      store(to + out_pitch, _mm256_shuffle_ps(low, next_low, 0xdd));
      store(to + 2 * out_pitch, _mm256_shuffle_ps(high, next_high, 0x88));
      store(to + 3 * out_pitch, _mm256_shuffle_ps(high, next_high, 0xdd));
    }
  }
#else
  // Exchanging blocks of 1, 2, 4 and 8 numbers in turn transposes a square of up to 16.
  V v[width];
  for (int r = 0; r < width; ++r) v[r] = load<V>(in + r * in_pitch);
  const auto exchange = [&](auto size) LOWP_LAMBDA {
    constexpr int kSize = decltype(size)::value, kWords = kSize * int(sizeof(Number)) / 4;
    if constexpr (kSize < kWidth<Number>) {
#pragma GCC unroll 16
      for (int r = 0; r < width; ++r) {
        if (r & kSize) continue;
        const V a = v[r], b = v[r + kSize];
        v[r] = shuffle<exchanged<kWords, false> >(a, b);
        v[r + kSize] = shuffle<exchanged<kWords, true> >(a, b);
      }
    }
  };
  exchange(std::integral_constant<int, 1>{}), exchange(std::integral_constant<int, 2>{});
  exchange(std::integral_constant<int, 4>{}), exchange(std::integral_constant<int, 8>{});
  for (int r = 0; r < width; ++r) store(out + r * out_pitch, v[r]);
#endif
}

}  // namespace lowp::LOWP_ISA
