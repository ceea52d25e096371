// Plans interpolation's pass along the width as shuffles within a row. With few channels, that
// spares transposing the rows and back. A tap is one input with its weight. A window is a stretch
// of the input row, from which a shuffle picks each lane's input. simd/kernels.h gives the layout
// of the views, which point into their plans.
#pragma once

#include "resample/grid.h"
#include "runtime/pool.h"

namespace lowp {

// For rows of floats. Call build() only once on a plan. `width` holds each output column's taps.
class ShufflePlan {
 public:
  // For output columns [begin, end), of rows that start at input column `origin`.
  // Returns false if there is no shuffle kernel, a pixel fills a vector, or transposing wins.
  bool build(const Taps& width, int64_t channels, int64_t begin, int64_t end, int64_t origin);
  const ShuffledTaps& view() const { return view_; }

 private:
  std::vector<int32_t> counts_;
  std::vector<Window> windows_;
  std::vector<uint8_t> picks_;
  Buffer<float> weights_;
  ShuffledTaps view_;
};

// For uint8 with at most two taps along the width and two input rows to an output, straight from
// the bytes. Only the pixels that have a weight are converted. build() needs suits() to hold.
class BytePlan {
 public:
  static bool suits(const Grid& grid);
  void build(const Taps& width, int64_t channels, int64_t begin, int64_t end, int64_t origin);
  const ByteTaps& view() const { return view_; }

 private:
  std::vector<int32_t> counts_, starts_;
  std::vector<uint8_t> picks_;
  std::vector<int16_t> weights_;
  ByteTaps view_;
};

}  // namespace lowp
