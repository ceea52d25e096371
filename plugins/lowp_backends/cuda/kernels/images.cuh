// The kernels for nearest interpolation and max pooling, and the tiles of outputs that all image
// kernels work in. A column is all the outputs with one image, channel and x. Columns are numbered
// in the order of the output's memory, so that a warp writes side by side in either layout. A tile
// is a strip of kWarp columns by a band of kTileRows rows, at one depth z, and a block takes each.
#pragma once

#include "codec.cuh"

namespace lowp::cuda {

constexpr int kTileRows = 32, kWarps = kThreads / kWarp;

// The output is dense, of shape (images, planes, depth, height, width, channels). In channels-last
// there is one plane, and otherwise one channel. The strides are the input's, in bytes.
struct Images {
  int64_t type, images, planes, depth, height, width, channels;
  int64_t image_stride, channel_stride, depth_stride, row_stride, pixel_stride;

  struct Column {
    int64_t x;
    int64_t plane;   // as image * all channels + channel
    int64_t source;  // the offset of that plane in the input
    int64_t target;  // the index of the column's first output
  };

  LOWP_DEVICE int64_t columns() const { return images * planes * width * channels; }

  // take_digit divides its first argument in place, and returns the remainder.
  LOWP_DEVICE Column column(int64_t number) const {
    const int64_t inner = take_digit(number, channels), x = take_digit(number, width);
    const int64_t target = (number * depth * height * width + x) * channels + inner;
    const int64_t channel = take_digit(number, planes) + inner;
    return {x, number * planes * channels + channel,
            number * image_stride + channel * channel_stride, target};
  }

  LOWP_DEVICE int64_t index(Column at, int64_t z, int64_t y) const {
    return at.target + (z * height + y) * width * channels;
  }

  // Calls visit(column, whether it exists, z, band of rows) in every thread of a block.
  template <class Visit>
  LOWP_DEVICE void for_each_tile(Visit visit) const {
    const int64_t strips = ceil_div<int64_t>(columns(), kWarp);
    const int64_t bands = ceil_div<int64_t>(height, kTileRows);
    for (int64_t tile = blockIdx.x; tile < strips * bands * depth; tile += gridDim.x) {
      int64_t z = tile;
      const int64_t number = take_digit(z, strips) * kWarp + threadIdx.x % kWarp;
      const int64_t band = take_digit(z, bands);
      visit(column(lesser(number, columns() - 1)), number < columns(), z, band);
    }
  }

  // Calls visit(column, z, y) for each output.
  template <class Visit>
  LOWP_DEVICE void for_each_output(Visit visit) const {
    for_each_tile([&](Column at, bool exists, int64_t z, int64_t band) {
      const int64_t end = exists ? lesser(height, (band + 1) * kTileRows) : 0;
      for (int64_t y = band * kTileRows + threadIdx.x / kWarp; y < end; y += kWarps)
        visit(at, z, y);
    });
  }
};

// Nearest interpolation copies bits.
template <class Element>
struct Gather {
  const char* in;
  Element* out;
  const int64_t *slice_of, *row_of, *pixel_of;  // the input's z, y and x for each of the output's
  Images shape;

  LOWP_DEVICE void run() const {
    shape.for_each_output([&](Images::Column at, int64_t z, int64_t y) {
      const int64_t offset = slice_of[z] * shape.depth_stride + row_of[y] * shape.row_stride +
                             pixel_of[at.x] * shape.pixel_stride;
      out[shape.index(at, z, y)] = *reinterpret_cast<const Element*>(in + at.source + offset);
    });
  }
};

// Takes the largest element of each window. NaN wins, and among equals the first.
struct MaxPool {
  const char* in;
  char* out;
  int64_t* winners;                   // each maximum's index in its plane, or null
  const int64_t *tops, *lefts;        // where the windows start, as [plane][output]
  int64_t rows, pixels, input_width;  // a window is `rows` high and `pixels` wide
  Images shape;

  template <Type T>
  LOWP_DEVICE void pool(Images::Column at, int64_t y) const {
    const int64_t top = tops[at.plane * shape.height + y],
                  left = lefts[at.plane * shape.width + at.x];
    int64_t winner = -1;
    Word<T> best = 0;
    for (int64_t row = top; row < top + rows; ++row) {
      for (int64_t pixel = left; pixel < left + pixels; ++pixel) {
        const char* from = in + at.source + row * shape.row_stride + pixel * shape.pixel_stride;
        const Word<T> code = *reinterpret_cast<const Word<T>*>(from);
        using Number = Conditional<T == kFloat64, double, float>;
        const Number most = decode<T, Number>(best);
        if (winner < 0 || (most == most && !(decode<T, Number>(code) <= most))) {
          best = code, winner = row * input_width + pixel;
        }
      }
    }
    reinterpret_cast<Word<T>*>(out)[shape.index(at, 0, y)] = best;
    if (winners) winners[shape.index(at, 0, y)] = winner;
  }

  LOWP_DEVICE void run() const {
    shape.for_each_output([&](Images::Column at, int64_t, int64_t y) {
      with_type<kFloat64, kUint8>(shape.type, [&](auto tag) { pool<decltype(tag)::kType>(at, y); });
    });
  }
};

}  // namespace lowp::cuda
