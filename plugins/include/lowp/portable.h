// Basic types and helpers that compile both as host C++ and, with no standard headers, as CUDA.
#pragma once

#ifdef __CUDACC_RTC__
// NVRTC, CUDA's run-time compiler, has no standard headers. It has the functions of math.h and
// string.h built in, so only the integer types are missing.
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
typedef long int64_t;
typedef int int32_t;
#define INT64_MAX 0x7fffffffffffffff
#else
#include <math.h>
#include <stdint.h>
#include <string.h>
#endif

// Files are compiled for several instruction sets. A function that is always inlined leaves no
// AVX-512 copy that the linker could pick for a caller on an older processor.
#ifdef __CUDACC__
#define LOWP_INLINE __host__ __device__ __forceinline__
#else
#define LOWP_INLINE inline __attribute__((always_inline))
#endif

namespace lowp {

typedef __uint128_t Uint128;

template <class To, class From>
LOWP_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// If either is NaN, lesser and greater return b. Callers order their arguments for that.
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
#ifdef __CUDA_ARCH__
  return high ? 128 - __clzll(high) : 64 - __clzll(low);
#else
  return high ? 128 - __builtin_clzll(high) : low ? 64 - __builtin_clzll(low) : 0;
#endif
}

LOWP_INLINE double infinity() { return bit_cast<double>(uint64_t{0x7ff} << 52); }
LOWP_INLINE double not_a_number() { return bit_cast<double>(uint64_t{0xfff} << 51); }

}  // namespace lowp
