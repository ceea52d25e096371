// How a reduction's terms lie in memory, and the order (the walk) in which the kernels get them. A
// kernel takes either a run, which is contiguous terms of one output, or kTileRows rows. A row
// holds terms of many outputs side by side, and each place in it is a lane with its own sum.
#pragma once

#include "runtime/array.h"
#include "runtime/pool.h"
#include "simd/kernels.h"

namespace lowp {

// A half-open range of outputs, or of each output's terms.
struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

enum class Walk {
  kRuns,         // one output at a time, along its terms
  kColumns,      // neighbouring outputs side by side, read in place
  kInterleaved,  // a few adjacent outputs, as in channels-last: several terms fill one row
  kGathered,     // outputs side by side, from a packed copy
};

// Each thread's copies of rows, and for kGathered the byte offset of each lane's output.
struct RowScratch {
  alignas(64) char packed[kTileRows][kTileWidth * sizeof(double) + 64];
  int64_t offsets[kTileWidth];
};

alignas(64) inline constexpr char kZeroRow[kTileWidth * sizeof(double)] = {};

struct Layout {
  // Sorts the axes into kept and reduced (the set bits of `axes`), and chooses how to walk them.
  Layout(const Array& input, const Array& output, uint64_t axes)
      : in(input.data), out(output.data), in_size(size_of(input.type)) {
    for (int d = 0; d < input.rank; ++d) {
      const bool is_reduced = axes >> d & 1;
      Axis axis{input.shape[d], input.strides[d], is_reduced ? 0 : output.strides[d]};
      // The order of terms does not matter, so memory is always read forwards.
      if (axis.in_stride < 0 && axis.size > 0) {
        in += (axis.size - 1) * axis.in_stride, out += (axis.size - 1) * axis.out_stride;
        axis.in_stride = -axis.in_stride, axis.out_stride = -axis.out_stride;
      }
      (is_reduced ? reduced : kept).add(axis);
    }
    kept.arrange(&Axis::in_stride);
    reduced.arrange(&Axis::in_stride);
    walk = choose_walk();
  }

  // The limits are rough choices for speed: under 16 outputs or terms do not fill the vectors, and
  // interleaving pays for few outputs with many terms.
  Walk choose_walk() const {
    const Axis &across = kept.inner(), &along = reduced.inner();
    const int64_t outputs = kept.count(), terms = reduced.count();
    if (across.in_stride == in_size) {
      const bool adjacent = along.in_stride == across.size * in_size;
      if (adjacent && across.size <= 128 && along.size * across.size >= 2048) {
        return Walk::kInterleaved;
      }
      if (across.size >= 16) return Walk::kColumns;
    }
    if (outputs < 16) return Walk::kRuns;
    const bool outputs_closer = across.in_stride != 0 && across.in_stride < along.in_stride;
    return terms < 16 || outputs_closer ? Walk::kGathered : Walk::kRuns;
  }

  const char* in;
  char* out;
  int in_size;
  // Nested loops over the outputs, and over one output's terms. Their for_each_stretch() visits
  // each piece of the innermost loop, with its input and output offsets in bytes, and its length.
  Loops kept, reduced;
  Walk walk;

  // Where the terms of one output start.
  const char* origin(int64_t output) const {
    const char* start = in;
    kept.for_each_stretch(output, output + 1, [&](int64_t at, int64_t, int64_t) { start += at; });
    return start;
  }

  // The lanes in a row, of which lane i belongs to output i % outputs. `unit` is the least common
  // multiple of `outputs` and the kernels' step, kTilePadding, which is a power of two. An
  // interleaved row has as many units as fit 256 lanes, or else one unit of up to 512, or else as
  // many sets of outputs as fit 512.
  int64_t row_width(int64_t outputs) const {
    if (walk != Walk::kInterleaved) return outputs;
    const int64_t unit = outputs * kTilePadding / lesser(outputs & -outputs, kTilePadding);
    return unit <= 512 ? 256 / unit * unit + (unit > 256) * unit : 512 / outputs * outputs;
  }

  // Calls visit(rows) on kTileRows rows at a time, padded with rows of zeros. Unless the walk is
  // kGathered, the outputs must lie within one pass of the innermost kept loop.
  template <class Visit>
  void for_each_rows(Range outputs, Range terms, Visit visit) const {
    const char* rows[kTileRows];
    int filled = 0;
    int64_t visits = 0;
    const auto push = [&](const char* row) {
      rows[filled++] = row;
      if (filled < kTileRows) return;
      visit(rows), filled = 0;
      if (++visits % 64 == 0) heed_signals(64 * kTileRows * outputs.size());
    };
    const int64_t stride = reduced.inner().in_stride, count = outputs.size();
    const auto for_each_term = [&](auto use) {
      reduced.for_each_stretch(terms.begin, terms.end, [&](int64_t at, int64_t, int64_t length) {
        for (int64_t i = 0; i < length; ++i) use(at + i * stride);
      });
    };
    const char* const start = origin(outputs.begin);

    if (walk == Walk::kColumns) {
      for_each_term([&](int64_t at) { push(start + at); });
    } else if (walk == Walk::kInterleaved) {
      const int64_t per_row = row_width(count) / count;
      reduced.for_each_stretch(terms.begin, terms.end, [&](int64_t at, int64_t, int64_t length) {
        for (; length >= per_row; length -= per_row, at += per_row * stride) push(start + at);
        if (length == 0) return;
        char* row = scratch<RowScratch>().packed[filled];
        memcpy(row, start + at, size_t(length * stride));
        memset(row + length * stride, 0, size_t((per_row - length) * stride));
        push(row);
      });
    } else {
      RowScratch& space = scratch<RowScratch>();
      int64_t* const offsets = space.offsets;
      int64_t lane = 0;
      kept.for_each_stretch(outputs.begin, outputs.end, [&](int64_t at, int64_t, int64_t length) {
        for (int64_t i = 0; i < length; ++i) offsets[lane++] = at + i * kept.inner().in_stride;
      });
      for_each_term([&](int64_t at) {
        char* const row = space.packed[filled];
        with_word(in_size, [=, from = in + at](auto word) {
#pragma GCC unroll 4
          for (int64_t i = 0; i < count; ++i) {
            memcpy(row + size_t(i) * sizeof word, from + offsets[i], sizeof word);
          }
        });
        push(row);
      });
    }
    while (filled) push(kZeroRow);
  }
};

}  // namespace lowp
