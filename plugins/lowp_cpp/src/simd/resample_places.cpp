// Single elements of a resampled row, each as an Estimate.
#include "simd/codec.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

template <Type T>
LOWP_INLINE double load_one(const char* from) {
  const Word<T> code = load<Word<T>>(from);
  if constexpr (T == kUint8) return code;
  if constexpr (T == kFloat32) return double(bit_cast<float>(code));
  if constexpr (T == kBfloat16) return double(bit_cast<float>(uint32_t{code} << 16));
#if LOWP_AVX512 || LOWP_AVX2
  return double(_mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(int(code)))));
#else
  return double(decode<kFloat16>(splat<I32>(int32_t(code)))[0]);
#endif
}

// Whole weights make each term exact, so only the additions to `low` round. Each errs by at most a
// unit roundoff of all that was lost. For uint8 the sums are whole numbers, and nothing is lost.
template <Type T, bool Whole>
void sum_places(const Support& support, const Place* places, int64_t begin, int64_t end,
                Tile& tile) {
  const TapView<double> taps = support.across;
  const int64_t pixel = support.channels * size_of(T);
  for (int64_t i = begin; i < end; ++i) {
    const int64_t first = taps.first[places[i].column], last = taps.first[places[i].column + 1];
    double high = 0, low = 0, size = 0;
    for (int64_t r = 0; r < support.count; ++r) {
      const char* in = support.rows[r].start + places[i].channel * size_of(T);
      const double weight = support.rows[r].weight;
      double line = 0, line_size = 0;
      for (int64_t t = first; t < last; ++t) {
        const double term = taps.weight[t] * load_one<T>(in + taps.index[t] * pixel);
        if constexpr (Whole && T != kUint8) {
          const double lost = add_with_error(high, term * weight);
          low += lost, size += magnitude(lost);
        } else {
          line += term, line_size += magnitude(term);
        }
      }
      if (!Whole || T == kUint8) high += line * weight;
      if (!Whole) size += line_size * magnitude(weight);
    }
    const double terms = double(support.count * (last - first));
    tile.set(i, {high, low, size * (Whole ? terms * kUnitRoundoff : support.relative_error)});
  }
}

template <Type... T>
void fill_types(ResampleKernels& table, TypeList<T...>) {
  ((table.sum_places[T][0] = sum_places<T, false>), ...);
  ((table.sum_places[T][1] = sum_places<T, true>), ...);
}

}  // namespace

void fill_resample_places(ResampleKernels& table) {
  fill_types(table, TypeList<kFloat32, kFloat16, kBfloat16, kUint8>());
}

}  // namespace lowp::LOWP_ISA
