// The vector loops that read interpolation's input rows. They widen a row to float or double, or
// take weighted sums of several rows as they do so. A step is kStep elements: two vectors of
// floats. `Absolute` takes magnitudes, whose sums bound the errors.
#include "simd/codec.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

template <class Number>
LOWP_INLINE void store_as(void* out, F32 x) {
  if (sizeof(Number) == 4) return store(out, x);
  Pair<F64> wide = to_doubles(x);
  store(out, wide.first), store(static_cast<char*>(out) + sizeof x, wide.second);
}

template <Type T, bool Absolute, class Number>
LOWP_INLINE void widen(const char* in, char* out) {
  for (int i = 0; i < kStep; i += kLanes) {
    const F32 x = load_floats<T>(in + i * size_of(T));
    store_as<Number>(out + i * int(sizeof(Number)), Absolute ? absolute(x) : x);
  }
}

// Loads kStep elements. For bfloat16 the even ones come first and then the odd, which is quicker.
template <Type T, bool Absolute, class Number>
LOWP_INLINE void load_step(const char* in, Vector<Number>* to) {
  Pair<F32> x = load_shuffled<T>(in);
  if (Absolute) x = {absolute(x.first), absolute(x.second)};
  if constexpr (sizeof(Number) == 4) {
    to[0] = x.first, to[1] = x.second;
  } else {
    Pair<F64> a = to_doubles(x.first), b = to_doubles(x.second);
    to[0] = a.first, to[1] = a.second, to[2] = b.first, to[3] = b.second;
  }
}

// Sums `count` input rows into Rows output rows, `pitch` elements apart. Each input is converted
// once, and bit r of its `users` says whether output row r reads it. A block is two steps if the
// sums still fit the registers. The last block overlaps the one before, so `length` must be at
// least 32, the longest step. The next call's inputs, `ahead` bytes on, are prefetched.
template <Type T, bool Absolute, int Rows, class Number,
          int Steps = (sizeof(Number) == 4 && (Rows == 1 || kLanes == 16) ? 2 : 1)>
void combine_inputs(const SourceRow<Number>* sources, int64_t count, int64_t length, int64_t ahead,
                    Number* out, int64_t pitch) {
  using V = Vector<Number>;
  constexpr int block = Steps * kStep, width = int(sizeof(V) / sizeof(Number));
  constexpr int vectors = block / width;
  if constexpr (block > 32) {
    if (length < block) {
      return combine_inputs<T, Absolute, Rows, Number, 1>(sources, count, length, ahead, out,
                                                          pitch);
    }
  }
  for (int64_t next = 0; next < length; next += block) {
    const int64_t i = lesser(next, length - block);
    V sums[Rows][vectors];
#pragma GCC unroll 16
    for (int n = 0; n < Rows * vectors; ++n) sums[n / vectors][n % vectors] = V{};
    for (const SourceRow<Number>* source = sources; source != sources + count; ++source) {
      const char* in = source->start + i * size_of(T);
      prefetch<block * size_of(T)>(in, ahead);
      V x[vectors];
#pragma GCC unroll 2
      for (int s = 0; s < Steps; ++s) {
        load_step<T, Absolute, Number>(in + s * kStep * size_of(T), x + s * kStep / width);
      }
#pragma GCC unroll 4
      for (int r = 0; r < Rows; ++r) {
        if (Rows > 1 && !(source->users >> r & 1)) continue;
        const V factor = splat<V>(source->weights[r]);
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) sums[r][v] = multiply_add(x[v], factor, sums[r][v]);
      }
    }
#pragma GCC unroll 8
    for (int n = 0; n < Rows * vectors; n += 2) {
      // For bfloat16, this puts the even and the odd elements back in order.
      const V* const row = sums[n / vectors];
      const int v = n % vectors;
      Pair<V> sum{row[v], row[v + 1]};
      if constexpr (T == kBfloat16) {
        sum = sizeof(Number) == 4 ? interleave(row[v], row[v + 1])
                                  : interleave(row[v / 2], row[v / 2 + 2]);
      }
      Number* const to = out + n / vectors * pitch + i + n % vectors * width;
      store(to, sum.first), store(to + width, sum.second);
    }
  }
}

template <Type T, bool Absolute, class Number>
void fill_one(PassKernels<Number>& table) {
  table.widen[T][Absolute] = convert<kStep, size_of(T), sizeof(Number), widen<T, Absolute, Number>>;
  table.combine_inputs[T][Absolute][0] = combine_inputs<T, Absolute, 1, Number>;
  table.combine_inputs[T][Absolute][1] = combine_inputs<T, Absolute, kGroupRows, Number>;
}

}  // namespace

void fill_resample_inputs(ResampleKernels& table) {
  for_each_type(ImageTypes(), [&](auto type) {
    // Sums in float are too coarse for float32. uint8 needs no sums of magnitudes, as 255 bounds
    // its inputs. That leaves the two 16-bit floats as the only types with Absolute sums in float.
    fill_one<type, false>(table.in_double);
    if constexpr (type != kUint8) fill_one<type, true>(table.in_double);
    if constexpr (type != kFloat32) fill_one<type, false>(table.in_float);
    if constexpr (size_of(type) == 2) {
      fill_one<type, true>(table.in_float);
      table.largest_magnitude[type] = largest_magnitude<type>;
    }
  });
}

}  // namespace lowp::LOWP_ISA
