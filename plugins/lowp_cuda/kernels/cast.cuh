// Casts, by way of double.
#pragma once

#include "walk.cuh"

namespace lowp::cuda {

template <bool TowardZero, bool Saturate>
struct Cast {
  const char* in;
  char* out;
  int64_t count, from, to;
  Walk walk;

  LOWP_DEVICE void run() const {
    const Rounding first_step = to != kFloat64 ? kToOdd : TowardZero ? kTowardZero : kNearestEven;
    for (int64_t at = kGroup * thread_index(); at < count; at += kGroup * thread_count()) {
      const Group<double> x = walk.read<kFloat64, kInt64>(from, in, at, count, first_step);
      write<kFloat64, kUint8>(to, out, at, count, x, TowardZero, Saturate);
    }
  }
};

}  // namespace lowp::cuda
