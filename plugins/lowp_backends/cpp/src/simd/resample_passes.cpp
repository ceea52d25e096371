// The vector loops of interpolation's weighted sums: `combine` down the rows, and each `mix` along
// the width. Fusing a multiply only removes a rounding, so every error bound still holds. A tap is
// one input with its weight. `Absolute` takes the weights' magnitudes, raised in float to at least
// kLeastSizeWeight against underflow, for sums that bound the errors. Output pixel i has the taps
// from taps.first[i] up to taps.first[i + 1].
#include "simd/row_terms.h"
#include "simd/table.h"
#include "simd/turn.h"

namespace lowp::LOWP_ISA {
namespace {

// A batch is this many channels of a pixel, or rows that are transposed to serve as channels.
constexpr int kBatch = kLanes;

template <class Number>
void combine(const RowTerms<Number>& terms, int64_t length, Number* out) {
  with_sum(terms, [=](auto sum) LOWP_LAMBDA {
    for (int64_t i = 0; i < length; i += 2 * kWidth<Number>) {
      const auto [a, b] = sum(i);
      store(out + i, a), store(out + i + kWidth<Number>, b);
    }
  });
}

// Computes pixels from `i` on, for as long as they have Count taps, and returns the next. A Count
// of 0 takes one pixel with any number. Fixed counts spare the short inner loop its branches. A
// pixel of up to three batches takes whole ones, and the next pixel overwrites the excess. A wider
// one takes four at a time, and its last four overlap those before.
template <bool Absolute, int Batches, int Count, class Number>
LOWP_INLINE int64_t mix_run(const Number* in, TapView<Number> taps, int64_t i, int64_t end,
                            int64_t channels, Number* out) {
  using V = Vector<Number>;
  constexpr int vectors = Batches * kBatch / kWidth<Number>;
  int64_t tap = taps.first[i];
  do {
    const int64_t count = Count ? Count : taps.first[i + 1] - tap;
    for (int64_t next = 0; next < (Batches < 4 ? 1 : channels); next += Batches * kBatch) {
      const int64_t c = Batches < 4 ? 0 : lesser(next, greater<int64_t>(channels - 4 * kBatch, 0));
      V sums[vectors] = {};
      for (int64_t t = 0; t < count; ++t) {
        const Number weight = taps.weight[tap + t];
        const V factor = splat<V>(Absolute ? size_weight(weight) : weight);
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

// Given the address of pixel `number`, returns where pixel 0 would be, which is never read.
template <class T>
LOWP_INLINE T* rebased(T* pixel, int64_t number, int64_t channels) {
  return reinterpret_cast<T*>(uintptr_t(pixel) - uintptr_t(number * channels) * sizeof(T));
}

// Computes output pixels [begin, end) from a row that starts at input pixel `origin`.
template <bool Absolute, class Number>
void mix(const Number* in, int64_t origin, TapView<Number> taps, int64_t begin, int64_t end,
         int64_t channels, Number* out) {
  in = rebased(in, origin, channels), out = rebased(out, begin, channels);
  switch (ceil_div<int64_t>(channels, kBatch)) {
    case 1: return mix_all<Absolute, 1>(in, taps, begin, end, channels, out);
    case 2: return mix_all<Absolute, 2>(in, taps, begin, end, channels, out);
    case 3: return mix_all<Absolute, 3>(in, taps, begin, end, channels, out);
    default: return mix_all<Absolute, 4>(in, taps, begin, end, channels, out);
  }
}

#if LOWP_AVX512 || LOWP_AVX2
// Lane i is window[picks[i]], or zero where the weight is, since zero times infinity would be NaN.
template <bool Wide>
LOWP_INLINE F32 pick(Pair<F32> window, I32 picks, F32 weights) {
#if LOWP_AVX512
  const __mmask16 used = _mm512_cmp_ps_mask(weights, F32{}, _CMP_NEQ_OQ);
  if (!Wide) return _mm512_maskz_permutexvar_ps(used, __m512i(picks), window.first);
  return _mm512_maskz_permutex2var_ps(used, window.first, __m512i(picks), window.second);
#else
  F32 x = _mm256_permutevar8x32_ps(window.first, __m256i(picks));
  if (Wide) {
    // Bit 3 of a pick chooses the second vector, and blend reads the top bit.
    x = blend(I32(U32(picks) << 28), _mm256_permutevar8x32_ps(window.second, __m256i(picks)), x);
  }
  return F32(I32(x) & (weights != 0));
#endif
}

// For few channels. Each vector of outputs loads windows of the input, of two vectors if Wide. A
// term shuffles one input to each lane and multiplies it. resample/shuffles.cpp makes the plan.
template <bool Absolute, bool Wide>
void mix_shuffled(const float* in, int64_t in_pitch, const ShuffledTaps& given, float* out,
                  int64_t out_pitch) {
  ShuffledTaps taps = given;
  for (int64_t i = 0; i < taps.vectors; ++i, out += kLanes) {
    F32 sums[kShuffledRows] = {};
    for (int32_t n = taps.counts[i]; n; --n, ++taps.windows) {
      Pair<F32> windows[kShuffledRows];
      for (int r = 0; r < kShuffledRows; ++r) {
        const float* from = in + r * in_pitch + taps.windows->start;
        windows[r] = {load<F32>(from), Wide ? load<F32>(from + kLanes) : F32{}};
      }
      int32_t terms = taps.windows->terms;
      do {
        const I32 picks = load_extended<uint8_t>(taps.picks);
        const F32 weights = load<F32>(taps.weights), least = splat<F32>(kLeastSizeWeight);
        const F32 factor = Absolute ? max(max(weights, -weights), least) : weights;
        for (int r = 0; r < kShuffledRows; ++r) {
          sums[r] = multiply_add(pick<Wide>(windows[r], picks, weights), factor, sums[r]);
        }
        taps.picks += kLanes, taps.weights += kLanes;
      } while (--terms);
    }
    for (int r = 0; r < kShuffledRows; ++r) store(out + r * out_pitch, sums[r]);
  }
}
#endif

// Transposes kBatch rows into one row of pixels with kBatch channels, which fill mix's vectors.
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
  table.combine = combine<Number>;
  table.mix[0] = mix<false, Number>, table.mix[1] = mix<true, Number>;
  table.rows_to_lanes = rows_to_lanes<Number>, table.lanes_to_rows = lanes_to_rows<Number>;
}

// Nearest-neighbour interpolation along a row, which only copies bytes.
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
  table.mix_shuffled[0][0] = mix_shuffled<false, false>;
  table.mix_shuffled[0][1] = mix_shuffled<false, true>;
  table.mix_shuffled[1][0] = mix_shuffled<true, false>;
  table.mix_shuffled[1][1] = mix_shuffled<true, true>;
#else
  table.mix_shuffled[0][0] = nullptr;
#endif
}

}  // namespace lowp::LOWP_ISA
