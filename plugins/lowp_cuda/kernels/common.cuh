// What all kernels share. A kernel is a struct of 64-bit words, which are its arguments, with a
// `run` that each thread calls. The launch plans list those words in the same order.
#pragma once

#include "lowp/real.h"

#define LOWP_DEVICE __device__ __forceinline__

namespace lowp::cuda {

constexpr int kThreads = 256, kWarp = 32;

LOWP_DEVICE int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
LOWP_DEVICE int64_t thread_count() { return int64_t(gridDim.x) * blockDim.x; }

#ifdef __CUDACC__
LOWP_DEVICE void* dynamic_shared_memory() {
  extern __shared__ uint4 memory[];
  return memory;
}
#endif

template <class T>
LOWP_DEVICE T from_lane_apart(T value, int distance) {
  return __shfl_xor_sync(0xffffffff, value, distance);
}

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

// Calls body(Tag<type>()) if the type is from First to Last. All threads take the same branch, so
// one kernel serves every format at the cost of a jump.
template <Type First, Type Last, class Body>
LOWP_DEVICE void with_type(int64_t type, Body body) {
  if constexpr (First < Last) {
    if (type != First) return with_type<Type(First + 1), Last>(type, body);
  }
  body(Tag<First>());
}

}  // namespace lowp::cuda
