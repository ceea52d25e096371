// The vector loop that recomputes scattered undecided elements of an interpolation, one to a lane.
// An element is undecided if the ends of its error interval round differently. A tap is one input
// with its weight. Each lane has its own input row, a weight for that row, and taps along it, whose
// byte offsets and weights lie `pitch` apart. A Tile holds the lanes' running sums.
#include "simd/codec.h"
#include "simd/rows.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// Plain loads are as quick as a gather instruction, and unlike it read nothing past an element.
template <Type T, int... I>
LOWP_INLINE F64 gather(const char* const* rows, const int64_t* offsets,
                       std::integer_sequence<int, I...>) {
  const Vector<Word<T>, kLanes> codes{load<Word<T>>(rows[I] + offsets[I])...};
  const F32 x = load_floats<T>(reinterpret_cast<const char*>(&codes));
  return load_as_doubles(&x);
}

// Adds one input row's taps to each lane's sum, which is high + low. With `Whole`, weights are
// integers small enough that each term is exact, so only the additions to `low` round, and for
// uint8 nothing does. `error` gains the magnitudes of what went to `low`, or with rounded weights
// those of the terms. The caller scales it into a bound.
template <Type T, bool Whole>
void add_taps(const LaneTaps& taps, Tile& tile) {
  for (int64_t lane = 0; lane < tile.width; lane += kDoubleLanes) {
    Estimate<F64> sum = load_estimates(tile, lane);
    const F64 weight = load<F64>(taps.row_weights + lane);
    F64 line{}, line_size{};
    for (int64_t t = 0, at = lane; t < taps.taps; ++t, at += taps.pitch) {
      const F64 term =
          load<F64>(taps.weights + at) * gather<T>(taps.rows + lane, taps.offsets + at,
                                                   std::make_integer_sequence<int, kDoubleLanes>{});
      if constexpr (Whole && T != kUint8) {
        const F64 lost = add_with_error(sum.high, term * weight);
        sum.low += lost, sum.error += magnitude(lost);
      } else {
        line += term, line_size += magnitude(term);
      }
    }
    if (!Whole || T == kUint8) sum.high += line * weight;
    if (!Whole) sum.error += line_size * magnitude(weight);
    store_estimates(tile, lane, sum);
  }
}

}  // namespace

void fill_resample_places(ResampleKernels& table) {
  for_each_type(ImageTypes(), [&](auto type) {
    table.add_taps[type][0] = add_taps<type, false>, table.add_taps[type][1] = add_taps<type, true>;
  });
}

}  // namespace lowp::LOWP_ISA
