// Rounds rows of doubles to any format and stores them, kStep elements at a time. That is two
// vectors of floats, and is called a step. at(i) gives the vector of doubles from element i on.
#pragma once

#include "simd/codec.h"

namespace lowp::LOWP_ISA {

// kLanes floats that round to T as the doubles at(i) and at(i + kDoubleLanes) would. For a T under
// 32 bits they are rounded to odd at 13 bits, two more than float16 has, so that the second
// rounding acts as the only one.
template <Type T, class At>
LOWP_INLINE F32 narrow(At at, int64_t i) {
  if (T == kFloat32) return to_floats(at(i), at(i + kDoubleLanes));
  return to_floats(to_odd_13(at(i)), to_odd_13(at(i + kDoubleLanes)));
}

template <Type T, class At>
LOWP_INLINE void round_step(At at, int64_t i, char* out) {
  if constexpr (T == kFloat64) {
    for (int j = 0; j < kStep; j += kDoubleLanes) store(out + 8 * j, at(i + j));
  } else {
    store_floats<T>(out, narrow<T>(at, i), narrow<T>(at, i + kLanes));
  }
}

// Stores a vector, but no more than `bytes` of it.
template <class V>
LOWP_INLINE void store_up_to(char* out, V v, int64_t bytes) {
  if (__builtin_expect(bytes >= int64_t{sizeof v}, true)) return store(out, v);
  char whole[sizeof v];
  store(whole, v);
  memcpy(out, whole, size_t(bytes));
}

// Calls step(i, out) to fill the row. A last, partial step overlaps the one before. In a row
// shorter than a step, `step` still reads kStep inputs, so those must exist.
template <Type T, class Step>
LOWP_INLINE void fill_row(int64_t count, char* out, Step step) {
  if (count < kStep) {
    char whole[kStep * size_of(T)];
    step(0, whole);
    memcpy(out, whole, size_t(count * size_of(T)));
    return;
  }
  for (int64_t i = 0; i < count - kStep; i += kStep) step(i, out + i * size_of(T));
  step(count - kStep, out + (count - kStep) * size_of(T));
}

}  // namespace lowp::LOWP_ISA
