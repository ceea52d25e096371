// The weighted sums of resampling. Fusing a multiply only removes a rounding, which
// neither the inexact flag nor the error bound minds.
#include "simd/table.h"
#include "simd/vec.h"

namespace lowp::LOWP_ISA {
namespace {

constexpr int kBatch = kLanes;

template <class Number>
constexpr int kWidth = int(sizeof(Vector<Number>) / sizeof(Number));

template <class Number, class Element>
LOWP_INLINE Vector<Number> load_row(const void* row, int64_t i) {
  const Element* from = static_cast<const Element*>(row) + i;
  if constexpr (sizeof(Element) == sizeof(Number))
    return load<Vector<Number>>(from);
  else
    return load_as_doubles(from);
}

template <class Number, class Element, int Count>
LOWP_INLINE void combine_some(const void* const* source, const double* weights, int64_t length,
                              bool accumulate, Number* out) {
  using V = Vector<Number>;
  constexpr int width = kWidth<Number>;
  const void* rows[Count + 1];
  V factors[Count + 1];
  for (int r = 0; r < Count; ++r) rows[r] = source[r], factors[r] = splat<V>(Number(weights[r]));
  const auto sweep = [&](auto adding) __attribute__((always_inline)) {
    for (int64_t i = 0; i < length; i += 2 * width) {
      V a = adding ? load<V>(out + i) : V{}, b = adding ? load<V>(out + i + width) : V{};
      for (int r = 0; r < Count; ++r) {
        a = multiply_add(load_row<Number, Element>(rows[r], i), factors[r], a);
        b = multiply_add(load_row<Number, Element>(rows[r], i + width), factors[r], b);
      }
      store(out + i, a), store(out + i + width, b);
    }
  };
  accumulate ? sweep(std::true_type{}) : sweep(std::false_type{});
}

template <class Number, class Element, int Count = 8>
void combine(const void* const* rows, const double* weights, int count, int64_t length,
             bool accumulate, Number* out) {
  if constexpr (Count > 0) {
    if (count < Count) {
      return combine<Number, Element, Count - 1>(rows, weights, count, length, accumulate, out);
    }
  }
  combine_some<Number, Element, Count>(rows, weights, length, accumulate, out);
}

// Pixels from `i` on, for as long as they have Count taps. A Count of 0 takes one pixel with any
// number. Fixed counts spare the short inner loop its branches.
template <bool Absolute, int Batches, int Count, class Number>
LOWP_INLINE int64_t mix_run(const Number* in, TapView<Number> taps, int64_t i, int64_t end,
                            int64_t channels, Number* out) {
  using V = Vector<Number>;
  constexpr int vectors = Batches * kBatch / kWidth<Number>;
  int64_t tap = taps.first[i];
  do {
    const int64_t count = Count ? Count : taps.first[i + 1] - tap;
    for (int64_t next = 0; next < channels; next += Batches * kBatch) {
      const int64_t c = lesser<int64_t>(next, channels - Batches * kBatch);
      V sums[vectors] = {};
      for (int64_t t = 0; t < count; ++t) {
        const Number weight = taps.weight[tap + t];
        const V factor = splat<V>(Absolute ? Number(magnitude(double(weight))) : weight);
        const Number* pixel = in + (taps.index[tap + t] * channels + c);
        for (int v = 0; v < vectors; ++v) {
          sums[v] = multiply_add(load<V>(pixel + v * kWidth<Number>), factor, sums[v]);
        }
      }
      for (int v = 0; v < vectors; ++v)
        store(out + (i * channels + c + v * kWidth<Number>), sums[v]);
    }
    tap += count;
  } while (++i < end && Count && taps.first[i + 1] == tap + Count);
  return i;
}

template <bool Absolute, int Batches, class Number>
LOWP_INLINE void mix_all(const Number* in, TapView<Number> taps, int64_t i, int64_t end,
                         int64_t channels, Number* out) {
  while (i < end) {
    switch (taps.first[i + 1] - taps.first[i]) {
      case 2: i = mix_run<Absolute, Batches, 2>(in, taps, i, end, channels, out); break;
      case 4: i = mix_run<Absolute, Batches, 4>(in, taps, i, end, channels, out); break;
      case 8: i = mix_run<Absolute, Batches, 8>(in, taps, i, end, channels, out); break;
      default: i = mix_run<Absolute, Batches, 0>(in, taps, i, end, channels, out);
    }
  }
}

// Where pixel 0 would be, which is never read.
template <class T>
LOWP_INLINE T* rebased(T* pixel, int64_t number, int64_t channels) {
  return reinterpret_cast<T*>(uintptr_t(pixel) - uintptr_t(number * channels) * sizeof(T));
}

template <bool Absolute, class Number>
void mix(const Number* in, int64_t origin, TapView<Number> taps, int64_t begin, int64_t end,
         int64_t channels, Number* out) {
  in = rebased(in, origin, channels), out = rebased(out, begin, channels);
  if (channels == kBatch) return mix_all<Absolute, 1>(in, taps, begin, end, kBatch, out);
  if (channels == 3 * kBatch) return mix_all<Absolute, 3>(in, taps, begin, end, 3 * kBatch, out);
  if (channels >= 4 * kBatch) return mix_all<Absolute, 4>(in, taps, begin, end, channels, out);
  mix_all<Absolute, 1>(in, taps, begin, end, channels, out);
}

#if LOWP_AVX512 || LOWP_AVX2
// Lane i is in[picks[i]], or zero where the weight is, since zero times infinity would be NaN.
template <bool Wide>
LOWP_INLINE F32 pick(const float* in, I32 picks, F32 weights) {
#if LOWP_AVX512
  const __mmask16 used = _mm512_cmp_ps_mask(weights, F32{}, _CMP_NEQ_OQ);
  if (!Wide) return _mm512_maskz_permutexvar_ps(used, __m512i(picks), load<F32>(in));
  return _mm512_maskz_permutex2var_ps(used, load<F32>(in), __m512i(picks), load<F32>(in + kLanes));
#else
  F32 x = _mm256_permutevar8x32_ps(load<F32>(in), __m256i(picks));
  if (Wide) {
    const F32 upper = _mm256_permutevar8x32_ps(load<F32>(in + kLanes), __m256i(picks));
    x = blend(I32(U32(picks) << 28), upper, x);
  }
  return F32(I32(x) & (weights != 0));
#endif
}

template <bool Wide>
void mix_shuffled(const float* in, int64_t in_pitch, const ShuffledTaps& given, float* out,
                  int64_t out_pitch) {
  ShuffledTaps taps = given;
  for (int64_t i = 0; i < taps.vectors; ++i, out += kLanes) {
    F32 sums[kShuffledRows] = {};
    for (int32_t n = taps.counts[i]; n; --n, taps.picks += kLanes, taps.weights += kLanes) {
      const I32 picks = load_extended<uint8_t>(taps.picks);
      const F32 weights = load<F32>(taps.weights);
      const float* window = in + *taps.starts++;
      for (int r = 0; r < kShuffledRows; ++r) {
        sums[r] = multiply_add(pick<Wide>(window + r * in_pitch, picks, weights), weights, sums[r]);
      }
    }
    for (int r = 0; r < kShuffledRows; ++r) store(out + r * out_pitch, sums[r]);
  }
}
#endif

// Exchanges the off-diagonal blocks of Size 32-bit lanes between two vectors.
template <int Size, bool Upper>
constexpr int exchanged(int i) {
  const bool second = i / Size % 2;
  return second ? kLanes + i - (Upper ? 0 : Size) : i + (Upper ? Size : 0);
}

// Transposes a square of kWidth<Number>.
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
      const V low = _mm256_shuffle_ps(a, b, 0x44), next_low = _mm256_shuffle_ps(c, d, 0x44);
      const V high = _mm256_shuffle_ps(a, b, 0xee), next_high = _mm256_shuffle_ps(c, d, 0xee);
      store(to, _mm256_shuffle_ps(low, next_low, 0x88));
      store(to + out_pitch, _mm256_shuffle_ps(low, next_low, 0xdd));
      store(to + 2 * out_pitch, _mm256_shuffle_ps(high, next_high, 0x88));
      store(to + 3 * out_pitch, _mm256_shuffle_ps(high, next_high, 0xdd));
    }
  }
#else
  V v[width];
  for (int r = 0; r < width; ++r) v[r] = load<V>(in + r * in_pitch);
  const auto exchange = [&](auto size) __attribute__((always_inline)) {
    constexpr int kSize = decltype(size)::value, kWords = kSize * int(sizeof(Number)) / 4;
    if constexpr (kSize < kWidth<Number>) {
#pragma GCC unroll 16
      for (int r = 0; r < width; ++r) {
        if (r & kSize) continue;
        const V a = v[r], b = v[r + kSize];
        v[r] = shuffle<exchanged<kWords, false>>(a, b);
        v[r + kSize] = shuffle<exchanged<kWords, true>>(a, b);
      }
    }
  };
  exchange(std::integral_constant<int, 1>{}), exchange(std::integral_constant<int, 2>{});
  exchange(std::integral_constant<int, 4>{}), exchange(std::integral_constant<int, 8>{});
  for (int r = 0; r < width; ++r) store(out + r * out_pitch, v[r]);
#endif
}

template <class Number>
void rows_to_lanes(const Number* rows, int64_t pitch, int64_t length, Number* lanes) {
  for (int64_t i = 0; i < length; i += kWidth<Number>) {
    for (int r = 0; r < kBatch; r += kWidth<Number>) {
      turn(rows + r * pitch + i, pitch, lanes + i * kBatch + r, kBatch);
    }
  }
}

template <class Number>
void lanes_to_rows(const Number* lanes, int64_t length, Number* rows, int64_t pitch) {
  for (int64_t i = 0; i < length; i += kWidth<Number>) {
    for (int r = 0; r < kBatch; r += kWidth<Number>) {
      turn(lanes + i * kBatch + r, kBatch, rows + r * pitch + i, pitch);
    }
  }
}

template <class Number>
void fill_passes(PassKernels<Number>& table) {
  table.combine[0] = combine<Number, float>, table.combine[1] = combine<Number, Number>;
  table.mix[0] = mix<false, Number>, table.mix[1] = mix<true, Number>;
  table.rows_to_lanes = rows_to_lanes<Number>, table.lanes_to_rows = lanes_to_rows<Number>;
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
  table.batch = kBatch, table.fuses_multiply_add = kFusesMultiplyAdd;
  fill_passes(table.in_float), fill_passes(table.in_double);
  table.shuffle_bytes = shuffle_bytes;
#if LOWP_AVX512 || LOWP_AVX2
  table.mix_shuffled[0] = mix_shuffled<false>, table.mix_shuffled[1] = mix_shuffled<true>;
#else
  table.mix_shuffled[0] = table.mix_shuffled[1] = nullptr;
#endif
}

}  // namespace lowp::LOWP_ISA
