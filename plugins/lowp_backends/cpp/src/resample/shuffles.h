// Plans interpolation's pass along the width as shuffles within a row. With few channels, that
// spares transposing the rows and back.
#pragma once

#include "resample/grid.h"
#include "runtime/pool.h"

namespace lowp {

class ShufflePlan {
 public:
  // For output columns [begin, end), of rows that start at input column `origin`.
  // Returns false if this instruction set has a quicker way.
  bool build(const Taps& width, int64_t channels, int64_t begin, int64_t end, int64_t origin);
  const ShuffledTaps& view() const { return view_; }

 private:
  std::vector<int32_t> counts_;
  std::vector<Window> windows_;
  std::vector<uint8_t> picks_;
  Buffer<float> weights_;
  ShuffledTaps view_;
};

// For uint8 with two taps each way. It reads only the pixels that have a weight.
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
