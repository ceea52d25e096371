// Helpers for the loops that add rows of terms to a Tile of sums, one vector step at a time. A Tile
// holds one sum for each output, or lane, as an Estimate: high + low, within `error` of the true
// sum.
#pragma once

#include "simd/kernels.h"
#include "simd/vec.h"

namespace lowp::LOWP_ISA {

// Calls step(rows, byte offset, lane) for each Count lanes of [begin, end), whose elements have
// Size bytes. A last, partial step reads a copy that is padded with zeros.
template <int Count, int Size, class Step>
LOWP_INLINE void for_each_step(const char* const source[kTileRows], int64_t begin, int64_t end,
                               Step step) {
  const char* rows[kTileRows];
  for (int r = 0; r < kTileRows; ++r) rows[r] = source[r];
  for (; begin + Count <= end; begin += Count) step(rows, begin * Size, begin);
  if (begin == end) return;
  Padded<Count * Size> tails[kTileRows];
  for (int r = 0; r < kTileRows; ++r) {
    rows[r] = tails[r].fill(source[r] + begin * Size, (end - begin) * Size);
  }
  step(rows, 0, begin);
}

// Loads a vector of sums. tile.expand() must have set their `low` and `error`.
LOWP_INLINE Estimate<F64> load_estimates(Tile& tile, int64_t lane) {
  return {load<F64>(tile.high() + lane), load<F64>(tile.low + lane), load<F64>(tile.error + lane)};
}

LOWP_INLINE void store_estimates(Tile& tile, int64_t lane, Estimate<F64> sum) {
  store(tile.high() + lane, sum.high);
  store(tile.low + lane, sum.low);
  store(tile.error + lane, sum.error);
}

}  // namespace lowp::LOWP_ISA
