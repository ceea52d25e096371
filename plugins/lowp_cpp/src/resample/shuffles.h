// The pass along the width as shuffles within a row, which spares it two transpositions.
#pragma once

#include "resample/buffer.h"
#include "resample/taps.h"

namespace lowp {

class ShufflePlan {
 public:
  // For output columns [begin, end), of rows that start at input column `origin`.
  // Returns false if this instruction set has a quicker way.
  bool build(const Taps& width, int64_t channels, int64_t begin, int64_t end, int64_t origin);
  const ShuffledTaps& view() const { return view_; }

 private:
  std::vector<int32_t> counts_, starts_;
  std::vector<uint8_t> picks_;
  Buffer<float> weights_;
  ShuffledTaps view_;
};

}  // namespace lowp
