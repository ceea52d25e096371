// What all CUDA kernels share. A kernel is a struct of 64-bit words, which are its arguments, with
// a `run` that each thread calls. The Python that launches it packs those words in the same order.
#pragma once

#include "lowp/math/lanes.h"
#include "lowp/real.h"

#define LOWP_DEVICE __device__ __forceinline__

namespace lowp::cuda {

constexpr int kThreads = 256, kWarp = 32;

// std::conditional_t, which NVRTC lacks.
template <bool Condition, class IfTrue, class IfFalse>
struct Choice {
  using Chosen = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Choice<false, IfTrue, IfFalse> {
  using Chosen = IfFalse;
};
template <bool Condition, class IfTrue, class IfFalse>
using Conditional = typename Choice<Condition, IfTrue, IfFalse>::Chosen;

// Many GPUs run double 64 times slower than float, so narrow results are first tried in float.
template <class Number>
constexpr bool kIsFloat = sizeof(Number) == sizeof(float);
template <Type Result>
using FirstNumber = Conditional<size_of(Result) <= 2, float, double>;
// The largest relative error of one rounding.
template <class Number>
constexpr Number kUnit = Number(kIsFloat<Number> ? 0x1p-24 : 0x1p-53);

LOWP_DEVICE int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
LOWP_DEVICE int64_t thread_count() { return int64_t(gridDim.x) * blockDim.x; }

#ifdef __CUDACC__
LOWP_DEVICE void* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}
#endif

// The value in the lane whose number is this one's XOR `distance`. The whole warp must call it.
template <class T>
LOWP_DEVICE T from_lane_apart(T value, int distance) {
  struct Words {
    uint32_t at[sizeof(T) / 4];
  } words = bit_cast<Words>(value);
#pragma unroll
  for (uint32_t& word : words.at) word = __shfl_xor_sync(0xffffffff, word, distance);
  memcpy(static_cast<void*>(&value), &words, sizeof value);
  return value;
}

// Each operation rounded down and up, in float and in double.
LOWP_DEVICE float add_down(float a, float b) { return __fadd_rd(a, b); }
LOWP_DEVICE float add_up(float a, float b) { return __fadd_ru(a, b); }
LOWP_DEVICE float fma_down(float a, float b, float c) { return __fmaf_rd(a, b, c); }
LOWP_DEVICE float fma_up(float a, float b, float c) { return __fmaf_ru(a, b, c); }
LOWP_DEVICE float divide_down(float a, float b) { return __fdiv_rd(a, b); }
LOWP_DEVICE float divide_up(float a, float b) { return __fdiv_ru(a, b); }
LOWP_DEVICE double add_down(double a, double b) { return __dadd_rd(a, b); }
LOWP_DEVICE double add_up(double a, double b) { return __dadd_ru(a, b); }
LOWP_DEVICE double fma_down(double a, double b, double c) { return __fma_rd(a, b, c); }
LOWP_DEVICE double fma_up(double a, double b, double c) { return __fma_ru(a, b, c); }
LOWP_DEVICE double divide_down(double a, double b) { return __ddiv_rd(a, b); }
LOWP_DEVICE double divide_up(double a, double b) { return __ddiv_ru(a, b); }

// A sum rounded down and up, which encloses the true one. The two are equal if nothing rounded, so
// even a sum that is on a tie of the result's format can be rounded.
template <class Number>
struct Interval {
  Number low, high;

  template <class Other>
  LOWP_DEVICE void add(Interval<Other> other) {
    low = add_down(low, Number(other.low)), high = add_up(high, Number(other.high));
  }
  LOWP_DEVICE void add_product(Number a, Number b) {
    low = fma_down(a, b, low), high = fma_up(a, b, high);
  }
};

// Divides `number` in place, and returns the remainder. A GPU divides far faster in 32 bits.
LOWP_DEVICE int64_t take_digit(int64_t& number, int64_t base) {
  const int64_t before = number;
  number = (number | base) >> 32 ? number / base : int64_t(uint32_t(number) / uint32_t(base));
  return before - number * base;
}

template <Type T>
struct Tag {
  static constexpr Type kType = T;
};

// Calls body(Tag<type>()) for a type from First to Last. Any other counts as Last. All threads take
// the same branch, so one kernel serves every format at the cost of a jump.
template <Type First, Type Last, class Body>
LOWP_DEVICE void with_type(int64_t type, Body body) {
  if constexpr (First < Last) {
    if (type != First) return with_type<Type(First + 1), Last>(type, body);
  }
  body(Tag<First>());
}

}  // namespace lowp::cuda
