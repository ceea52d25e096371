// Walks over a chunk of a row, and the stores that tell which results an interval leaves open.
#pragma once

#include "simd/stores.h"

namespace lowp::LOWP_ISA {

// Calls step(elements, index). A last, partial step reads a copy that is filled up with `padding`.
template <Type T, class Step>
LOWP_INLINE void read_steps(const char* in, int64_t count, Word<T> padding, Step step) {
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) step(in + i * size_of(T), i);
  if (i == count) return;
  Word<T> last[kStep];
  for (Word<T>& word : last) word = padding;
  memcpy(last, in + i * size_of(T), size_t((count - i) * size_of(T)));
  step(reinterpret_cast<const char*>(last), i);
}

// step(elements, index, results) returns a bit for each result that it leaves undecided.
template <Type T, class Step>
LOWP_INLINE int64_t map_steps(const Chunk chunk, Step step) {
  constexpr int size = size_of(T);
  int64_t i = 0, open = 0;
  const auto note = [&](uint32_t lanes) __attribute__((always_inline)) {
    for (; __builtin_expect(lanes != 0, false); lanes &= lanes - 1) {
      chunk.undecided[open++] = int32_t(i) + __builtin_ctz(lanes);
    }
  };
  for (; i + kStep <= chunk.count; i += kStep)
    note(step(chunk.in + i * size, i, chunk.out + i * size));
  if (const int64_t rest = chunk.count - i) {
    char last[kStep * size];
    Padded<kStep * size> padded;
    note(step(padded.fill(chunk.in + i * size, rest * size), i, last) & ((1u << rest) - 1));
    memcpy(chunk.out + i * size, last, size_t(rest * size));
  }
  return open;
}

struct Doubles {
  F64 v[4];
  LOWP_INLINE F64 operator()(int64_t i) const { return v[i / kDoubleLanes]; }
};

// A step's elements, in their order or else in that of load_shuffled.
template <Type T, bool InOrder>
LOWP_INLINE Doubles load_doubles(const char* in) {
  if constexpr (T == kFloat32) {
    constexpr int half = 4 * kDoubleLanes;
    return {load_as_doubles(in), load_as_doubles(in + half), load_as_doubles(in + 2 * half),
            load_as_doubles(in + 3 * half)};
  } else {
    const Pair<F32> x = InOrder ? Pair<F32>{load_floats<T>(in), load_floats<T>(in + 2 * kLanes)}
                                : load_shuffled<T>(in);
    const Pair<F64> a = to_doubles(x.first), b = to_doubles(x.second);
    return {a.first, a.second, b.first, b.second};
  }
}

// Calls body(0) to body(3), unrolled.
template <class Body>
LOWP_INLINE void four_times(Body body) {
#pragma GCC unroll 4
  for (int n = 0; n < 4; ++n) body(n);
}

LOWP_INLINE double sum_all(const Doubles& x) {
  return sum_lanes((x.v[0] + x.v[1]) + (x.v[2] + x.v[3]));
}

LOWP_INLINE Estimate<double> sum_all(const Estimate<F64>& x) {
  Estimate<double> sum{x.high[0], x.low[0], x.error[0]};
  for (int i = 1; i < kDoubleLanes; ++i) sum.add({x.high[i], x.low[i], x.error[i]});
  return sum;
}

// Stores one end of each interval, and returns the lanes whose other end rounds differently.
template <Type T>
LOWP_INLINE uint32_t store_between(char* out, const Doubles& one, const Doubles& other) {
  if constexpr (T == kFloat32) {
    const F32 a = narrow<T>(one, 0), b = narrow<T>(one, kLanes);
    store_floats<T>(out, a, b);
    const I32 first = I32(a) != I32(narrow<T>(other, 0));
    const I32 second = I32(b) != I32(narrow<T>(other, kLanes));
    if (__builtin_expect(!any(first | second), true)) return 0;
    return lane_bits(first) | lane_bits(second) << kLanes;
  } else {
    U16 a, b;
    round_step<T>(one, 0, reinterpret_cast<char*>(&a));
    round_step<T>(other, 0, reinterpret_cast<char*>(&b));
    store(out, a);
    return differing_lanes(a, b);
  }
}

// The 16-bit halves of `even` and of `odd`, in turn.
LOWP_INLINE U16 alternate(U32 even, U32 odd) {
#if LOWP_AVX2
  return U16(_mm256_blend_epi16(__m256i(even), __m256i(odd), 0xaa));
#else
  return U16((even & 0xffff) | (odd & 0xffff0000));
#endif
}

// The 16-bit codes of floats in the order of load_shuffled. A tie may go either way.
template <Type T>
LOWP_INLINE U16 nearest_codes(F32 a, F32 b) {
  if (T == kBfloat16) return alternate((U32(a) + 0x8000) >> 16, U32(b) + 0x8000);
  U16 codes;
  store_floats<kFloat16>(reinterpret_cast<char*>(&codes), a, b);
  return codes;
}

// Stores such floats, whose error is under 3 * 2^-24 of their size, or 3 units if they are
// subnormal. Returns the lanes that are too near a midpoint.
template <Type T>
LOWP_INLINE uint32_t store_near(char* out, F32 a, F32 b) {
  if constexpr (T == kBfloat16) {
    const U32 even = U32(a) + 0x8003, odd = U32(b) + 0x8003;
    store(out, alternate(even >> 16, odd));
    const U16 dropped = alternate(even, odd << 16);
    return differing_lanes(dropped, max(dropped, U16{} + 7));
  } else {
    const U16 codes = nearest_codes<T>(a * (1 + 0x1p-22f), b * (1 + 0x1p-22f));
    store(out, codes);
    return differing_lanes(codes, nearest_codes<T>(a * (1 - 0x1p-22f), b * (1 - 0x1p-22f)));
  }
}

}  // namespace lowp::LOWP_ISA
