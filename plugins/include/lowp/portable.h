// What lets one scalar source serve every instruction set, and device code.
#pragma once

#include <stdint.h>
#include <string.h>

// Always inlined, so the linker cannot pick an AVX-512 copy for a baseline caller.
#ifdef __CUDACC__
#define LOWP_INLINE __host__ __device__ __forceinline__
#else
#define LOWP_INLINE inline __attribute__((always_inline))
#endif

namespace lowp {

__extension__ typedef unsigned __int128 Uint128;

template <class To, class From>
LOWP_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
LOWP_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
LOWP_INLINE constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

template <class T>
LOWP_INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
LOWP_INLINE constexpr T round_up(T a, T multiple) {
  return ceil_div(a, multiple) * multiple;
}

LOWP_INLINE int bit_length(Uint128 x) {
  const uint64_t high = uint64_t(x >> 64), low = uint64_t(x);
  return high ? 128 - __builtin_clzll(high) : low ? 64 - __builtin_clzll(low) : 0;
}

}  // namespace lowp
