// The weighted sums of resampling, in double. Fusing a multiply only removes a rounding, which
// neither the inexact flag nor the error bound minds.
#include "simd/table.h"
#include "simd/vec.h"

namespace lowp::LOWP_ISA {
namespace {

constexpr int kBatch = 2 * kDoubleLanes;

template <class Element>
LOWP_INLINE F64 load_row(const void* row, int64_t i) {
  const Element* from = static_cast<const Element*>(row) + i;
  return sizeof(Element) == 8 ? load<F64>(from) : load_as_doubles(from);
}

template <class Element, int Count>
LOWP_INLINE void combine_some(const void* const* source, const double* weights, int64_t length,
                              bool accumulate, double* out) {
  const void* rows[Count + 1];
  F64 factors[Count + 1];
  for (int r = 0; r < Count; ++r) rows[r] = source[r], factors[r] = splat<F64>(weights[r]);
  const auto sweep = [&](auto adding) __attribute__((always_inline)) {
    for (int64_t i = 0; i < length; i += kBatch) {
      F64 a = adding ? load<F64>(out + i) : F64{};
      F64 b = adding ? load<F64>(out + i + kDoubleLanes) : F64{};
      for (int r = 0; r < Count; ++r) {
        a = multiply_add(load_row<Element>(rows[r], i), factors[r], a);
        b = multiply_add(load_row<Element>(rows[r], i + kDoubleLanes), factors[r], b);
      }
      store(out + i, a), store(out + i + kDoubleLanes, b);
    }
  };
  accumulate ? sweep(std::true_type{}) : sweep(std::false_type{});
}

template <class Element, int Count = 8>
void combine(const void* const* rows, const double* weights, int count, int64_t length,
             bool accumulate, double* out) {
  if constexpr (Count > 0) {
    if (count < Count) return combine<Element, Count - 1>(rows, weights, count, length, accumulate, out);
  }
  combine_some<Element, Count>(rows, weights, length, accumulate, out);
}

// Pixels from `i` on, for as long as they have Count taps. A Count of 0 takes one pixel with any
// number. Fixed counts spare the short inner loop its branches.
template <bool Absolute, int Vectors, int Count>
LOWP_INLINE int64_t mix_run(const double* in, TapView taps, int64_t i, int64_t end, int64_t channels,
                            double* out) {
  int64_t tap = taps.first[i];
  do {
    const int64_t count = Count ? Count : taps.first[i + 1] - tap;
    for (int64_t next = 0; next < channels; next += Vectors * kDoubleLanes) {
      const int64_t c = lesser<int64_t>(next, channels - Vectors * kDoubleLanes);
      F64 sums[Vectors] = {};
      for (int64_t t = 0; t < count; ++t) {
        const double weight = taps.weight[tap + t];
        const F64 factor = splat<F64>(Absolute ? magnitude(weight) : weight);
        const double* pixel = in + (taps.index[tap + t] * channels + c);
        for (int v = 0; v < Vectors; ++v) {
          sums[v] = multiply_add(load<F64>(pixel + v * kDoubleLanes), factor, sums[v]);
        }
      }
      for (int v = 0; v < Vectors; ++v) store(out + (i * channels + c + v * kDoubleLanes), sums[v]);
    }
    tap += count;
  } while (++i < end && Count && taps.first[i + 1] == tap + Count);
  return i;
}

template <bool Absolute, int Vectors>
LOWP_INLINE void mix_all(const double* in, TapView taps, int64_t i, int64_t end, int64_t channels,
                         double* out) {
  while (i < end) {
    switch (taps.first[i + 1] - taps.first[i]) {
      case 2: i = mix_run<Absolute, Vectors, 2>(in, taps, i, end, channels, out); break;
      case 4: i = mix_run<Absolute, Vectors, 4>(in, taps, i, end, channels, out); break;
      case 8: i = mix_run<Absolute, Vectors, 8>(in, taps, i, end, channels, out); break;
      default: i = mix_run<Absolute, Vectors, 0>(in, taps, i, end, channels, out);
    }
  }
}

// Where pixel 0 would be, which is never read.
template <class T>
LOWP_INLINE T* rebased(T* pixel, int64_t number, int64_t channels) {
  return reinterpret_cast<T*>(uintptr_t(pixel) - uintptr_t(number * channels) * sizeof(T));
}

template <bool Absolute>
void mix(const double* in, int64_t origin, TapView taps, int64_t begin, int64_t end,
         int64_t channels, double* out) {
  in = rebased(in, origin, channels), out = rebased(out, begin, channels);
  if (channels == kBatch) return mix_all<Absolute, 2>(in, taps, begin, end, kBatch, out);
  if (channels == 3 * kBatch) return mix_all<Absolute, 6>(in, taps, begin, end, 3 * kBatch, out);
  if (channels >= 4 * kBatch) return mix_all<Absolute, 8>(in, taps, begin, end, channels, out);
  mix_all<Absolute, 2>(in, taps, begin, end, channels, out);
}

// Exchanges the off-diagonal blocks of Size doubles between two vectors.
template <int Size, bool Upper>
constexpr int exchanged(int i) {
  const bool second = i / (2 * Size) % 2;
  return second ? kLanes + i - (Upper ? 0 : 2 * Size) : i + (Upper ? 2 * Size : 0);
}

// Transposes a square of kDoubleLanes.
LOWP_INLINE void turn(const double* in, int64_t in_pitch, double* out, int64_t out_pitch) {
#if LOWP_AVX2
  // Loading halves leaves only the shuffles that stay within a half, which are the quick ones.
  for (int half = 0; half < 4; half += 2) {
    const __m256d a = _mm256_loadu2_m128d(in + 2 * in_pitch + half, in + half);
    const __m256d b = _mm256_loadu2_m128d(in + 3 * in_pitch + half, in + in_pitch + half);
    store(out + half * out_pitch, _mm256_unpacklo_pd(a, b));
    store(out + (half + 1) * out_pitch, _mm256_unpackhi_pd(a, b));
  }
#else
  F64 v[kDoubleLanes];
  for (int r = 0; r < kDoubleLanes; ++r) v[r] = load<F64>(in + r * in_pitch);
  const auto exchange = [&](auto size) __attribute__((always_inline)) {
    constexpr int kSize = decltype(size)::value;
    if constexpr (kSize < kDoubleLanes) {
#pragma GCC unroll 8
      for (int r = 0; r < kDoubleLanes; ++r) {
        if (r & kSize) continue;
        const F64 a = v[r], b = v[r + kSize];
        v[r] = shuffle<exchanged<kSize, false>>(a, b);
        v[r + kSize] = shuffle<exchanged<kSize, true>>(a, b);
      }
    }
  };
  exchange(std::integral_constant<int, 1>{});
  exchange(std::integral_constant<int, 2>{});
  exchange(std::integral_constant<int, 4>{});
  for (int r = 0; r < kDoubleLanes; ++r) store(out + r * out_pitch, v[r]);
#endif
}

void rows_to_lanes(const double* rows, int64_t pitch, int64_t length, double* lanes) {
  for (int64_t i = 0; i < length; i += kDoubleLanes) {
    turn(rows + i, pitch, lanes + i * kBatch, kBatch);
    turn(rows + kDoubleLanes * pitch + i, pitch, lanes + i * kBatch + kDoubleLanes, kBatch);
  }
}

void lanes_to_rows(const double* lanes, int64_t length, double* rows, int64_t pitch) {
  for (int64_t i = 0; i < length; i += kDoubleLanes) {
    turn(lanes + i * kBatch, kBatch, rows + i, pitch);
    turn(lanes + i * kBatch + kDoubleLanes, kBatch, rows + kDoubleLanes * pitch + i, pitch);
  }
}

void shuffle_bytes(const char* in, const Shuffle* shuffles, int64_t count, char* out) {
  for (const Shuffle* s = shuffles; s != shuffles + count; ++s) {
#if LOWP_AVX512 || LOWP_AVX2
    store(out + s->to, _mm_shuffle_epi8(load<__m128i>(in + s->from), load<__m128i>(s->picks)));
#else
    for (int i = 0; i < kShuffleBytes; ++i) out[s->to + i] = in[s->from + s->picks[i]];
#endif
  }
}

}  // namespace

void fill_resample_passes(ResampleKernels& table) {
  table.batch = kBatch;
  table.combine[0] = combine<float>, table.combine[1] = combine<double>;
  table.mix[0] = mix<false>, table.mix[1] = mix<true>;
  table.rows_to_lanes = rows_to_lanes, table.lanes_to_rows = lanes_to_rows;
  table.shuffle_bytes = shuffle_bytes;
}

}  // namespace lowp::LOWP_ISA
