// Implements the PixelStage of fused.h. A step takes a vector of one pixel's channels. Lanes past
// the pixel's end read the next pixel's inputs, and the next step overwrites what they store.
#include "resample/fused.h"
#include "runtime/isa.h"

namespace lowp {

// Weights that floats hold give many ties, which the inexact flag settles more quickly. A step
// costs the same however few of its lanes are used, so the least channels are rough choices, for
// speed.
bool PixelStage::suits(const Grid& grid, const Bounds& bounds) {
  const int64_t channels = grid.images.channels, batch = kernels().resample.batch;
  // When enlarging, the general pass along the width serves several output rows, and is quicker
  // unless it takes as many vectors for a pixel.
  const bool fills_steps = grid.rows_out() > grid.rows_in()
                               ? channels >= 16 && ceil_div(channels, batch) % 2 == 0
                               : channels >= 12;
  return grid.images.type == kBfloat16 && !bounds.exact_in_float && grid.most_sources() <= 2 &&
         grid.width.most_taps <= 2 && !grid.has_gaps() && fills_steps;
}

void PixelStage::start(const Grid& grid, const Bounds& bounds, Strip strip) {
  grid_ = &grid, bounds_ = &bounds, strip_ = strip, cursor_ = {};
  const int64_t channels = grid.images.channels, step = 2 * kernels().resample.batch;
  const TapView<float> taps = grid.width.view<float>(false);
  steps_.clear();
  for (int64_t column = strip.begin; column < strip.end; ++column) {
    // A lone tap is given twice, the second time with no weight.
    const int64_t left = taps.first[column], right = taps.first[column + 1] - 1;
    for (int64_t c = 0; c < channels; c += step) {
      const auto offset_of = [&](int64_t tap) {
        return int32_t(2 * ((taps.index[tap] - strip.source_begin) * channels + c));
      };
      steps_.push_back({{offset_of(left), offset_of(right)},
                        {taps.weight[left], right == left ? 0 : taps.weight[right]},
                        int32_t((column - strip.begin) * channels + c),
                        uint32_t((uint64_t{1} << lesser(step, channels - c)) - 1)});
    }
  }
}

int64_t PixelStage::store_rows(int64_t row, int64_t end, int64_t most_open, Refiner& refiner) {
  const Grid& grid = *grid_;
  const int64_t length = (strip_.end - strip_.begin) * grid.images.channels;
  const int64_t bytes = grid.input(0, strip_.source_end) - grid.input(0, strip_.source_begin);
  const int64_t overrun = 4 * kernels().resample.batch;
  open_.resize(size_t(most_open));
  const auto store = [&](int64_t output, RowPair pair) {
    // A step may read past its row, so rows at the very end of the input are read from a copy.
    for (int n = 0; n < 2; ++n) {
      if (grid.input(grid.rows_in(), 0) - pair.start[n] >= bytes + overrun) continue;
      padded_[n].assign(pair.start[n], pair.start[n] + bytes);
      padded_[n].resize(size_t(bytes + overrun));
      pair.start[n] = padded_[n].data();
    }
    OpenList open{open_.data(), most_open};
    const bool is_bounded = kernels().resample.fused.blend_pixels(
        pair, steps_.data(), int64_t(steps_.size()), length, float(bounds_->float_error),
        grid.output(output, strip_.begin), open);
    if (!is_bounded || open.has_overflowed()) return false;
    refiner.add(output, strip_.begin, open.places, open.count, bounds_->expects_ties);
    return true;
  };
  return for_each_pair(grid, cursor_, row, end, strip_.source_begin, 1, store);
}

}  // namespace lowp
