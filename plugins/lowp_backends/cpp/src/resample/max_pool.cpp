// Computes fractional max pooling. Each channel has its own windows, whose first inputs the caller
// gives in `starts`. Elements are compared by their bits, so one loop serves uint8 and the floats
// of 16 to 64 bits, whose overflow_code() is the bits of infinity.
#include "resample/resample.h"
#include "runtime/array.h"
#include "runtime/pool.h"

namespace lowp {
namespace {

// Maps an element's bits (its code) to an integer that orders as the values do. Both zeros are
// equal, and NaN is above all. Masks stand in for branches, which random data would mispredict.
template <class Word>
struct Ranking {
  int64_t sign_bit, infinity;

  int64_t operator()(Word code) const {
    const int64_t size = int64_t(code) & ~sign_bit;
    const int64_t flip = -int64_t((int64_t(code) & sign_bit) != 0);
    const uint64_t is_nan = 0 - uint64_t(size > infinity);
    return int64_t((uint64_t((size ^ flip) - flip) & ~is_nan) | is_nan >> 1);
  }
};

// Computes one output row. `row` counts through all planes: a plane is one channel of an image, or
// a whole image if channels come last, and `channels` counts those of one plane. The first of equal
// maxima wins, and `indices`, if not null, gets its place in the height x width map.
template <class Word>
void pool_row(const Images& images, PoolAxis height, PoolAxis width, int64_t* indices,
              int64_t row) {
  // uint8 has no sign bit and no NaN.
  Ranking<Word> rank{0, INT64_MAX};
  if (images.type != kUint8) {
    const Format format = format_of(images.type);
    rank = {int64_t(format.sign_bit()), int64_t(format.overflow_code())};
  }
  const int64_t plane = row / height.outputs, y = row % height.outputs, channels = images.channels;
  for (int64_t c = 0; c < channels; ++c) {
    const int64_t channel = plane * channels + c, top = height.starts[channel * height.outputs + y];
    const char* in =
        images.in + (plane * height.inputs * width.inputs * channels + c) * size_of(images.type);
    const auto read = [=](int64_t index) {
      Word code;
      memcpy(&code, in + size_t(index * channels) * sizeof code, sizeof code);
      return code;
    };
    for (int64_t x = 0; x < width.outputs; ++x) {
      const int64_t corner = top * width.inputs + width.starts[channel * width.outputs + x];
      int64_t best = INT64_MIN, winner = corner;
      for (int64_t i = 0; i < height.window; ++i) {
        for (int64_t index = corner + i * width.inputs, j = 0; j < width.window; ++j, ++index) {
          const int64_t value = rank(read(index));
          winner += (index - winner) & -int64_t(value > best);
          best = greater(best, value);
        }
      }
      const int64_t place = (row * width.outputs + x) * channels + c;
      const Word code = read(winner);
      memcpy(images.out + size_t(place) * sizeof code, &code, sizeof code);
      if (indices) indices[place] = winner;
    }
  }
}

}  // namespace

void max_pool(const Images& images, PoolAxis height, PoolAxis width, int64_t* indices,
              int max_threads) {
  const int64_t rows = images.planes * height.outputs;
  if (rows == 0) return;
  // An output counts as 32 bytes of work, and four bands of rows per thread even out the load. Both
  // numbers are rough choices.
  const int threads = threads_for(rows * width.outputs * images.channels * 32, max_threads);
  const int64_t band = ceil_div<int64_t>(rows, 4 * threads);
  parallel_for(ceil_div(rows, band), threads, [&](int64_t task) {
    with_word(size_of(images.type), [&](auto word) {
      for (int64_t row = task * band; row < lesser(rows, (task + 1) * band); ++row) {
        heed_signals(width.inputs * images.channels);
        pool_row<decltype(word)>(images, height, width, indices, row);
      }
    });
  });
}

}  // namespace lowp
