// An interpolation as rows: each output row is a weighted sum of input rows, resampled in width.
#pragma once

#include "resample/resample.h"

namespace lowp {

// The images are dense, in the order (planes, depth, height, width, channels), and rows are counted
// through the first three. A tap is one input with its weight. Along each axis, output i has the
// taps first[i] up to first[i + 1], and tap t reads input index[t]. `backward` transposes the taps.
struct Grid {
  Grid(const Images& data, const AxisPlan (&axes)[3], bool backward)
      : images(data),
        depth(axes[0], backward),
        height(axes[1], backward),
        width(axes[2], backward) {}

  Images images;
  Taps depth, height, width;

  int64_t rows_in() const { return images.planes * depth.inputs * height.inputs; }
  int64_t rows_out() const { return images.planes * depth.outputs * height.outputs; }
  int64_t most_sources() const { return depth.most_taps * height.most_taps; }
  bool has_gaps() const { return depth.has_gaps || height.has_gaps || width.has_gaps; }
  const char* input(int64_t row, int64_t column) const {
    return images.in + (row * width.inputs + column) * images.channels * size_of(images.type);
  }
  char* output(int64_t row, int64_t column) const {
    return images.out + (row * width.outputs + column) * images.channels * size_of(images.type);
  }

  // Where an output row lies: z is its depth, and y its height.
  struct Position {
    int64_t plane;
    size_t z, y;
  };
  Position locate(int64_t row) const {
    const int64_t slice = row / height.outputs;
    return {slice / depth.outputs, size_t(slice % depth.outputs), size_t(row % height.outputs)};
  }

  // Calls visit(input row, depth tap, height tap) by rising input row.
  template <class Visit>
  void for_each_source(Position at, Visit visit) const {
    for (int64_t d = depth.first[at.z]; d < depth.first[at.z + 1]; ++d) {
      const int64_t top = (at.plane * depth.inputs + depth.index[size_t(d)]) * height.inputs;
      for (int64_t h = height.first[at.y]; h < height.first[at.y + 1]; ++h) {
        visit(top + height.index[size_t(h)], d, h);
      }
    }
  }
};

// Locates rows, with no division if each follows the last.
class RowCursor {
 public:
  Grid::Position locate(const Grid& grid, int64_t row) {
    if (row == row_ + 1 && int64_t(at_.y) + 1 < grid.height.outputs) {
      ++at_.y;
    } else if (row != row_) {
      at_ = grid.locate(row);
    }
    return row_ = row, at_;
  }

 private:
  int64_t row_ = -2;  // No row is this one or the next, so the first call divides.
  Grid::Position at_{};
};

// Computes and stores one output exactly, in long integers. It is the slow last resort, and serves
// any format, weights and data.
void settle_element(const Grid& grid, int64_t row, int64_t column, int64_t channel);

}  // namespace lowp
