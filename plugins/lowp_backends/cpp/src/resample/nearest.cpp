// Computes nearest-neighbour interpolation, which only copies bits: by byte shuffles within a row,
// and by whole rows where one repeats.
#include "resample/resample.h"
#include "runtime/array.h"
#include "runtime/isa.h"
#include "runtime/pool.h"

namespace lowp {
namespace {

// Makes one output row from one input row.
class RowCopier {
 public:
  RowCopier(const AxisPlan& width, int64_t pixel_bytes) : pixel_(pixel_bytes) {
    offsets_.reserve(size_t(width.outputs));
    for (int64_t i = 0; i < width.outputs; ++i) offsets_.push_back(width.nearest(i) * pixel_);
    // Shuffles pay only if one serves several pixels, and their plan grows with the row. The limits
    // of 64 KiB and of shrinking by two are rough choices, which affect only speed.
    const bool small = pixel_ < kShuffleBytes && width.outputs * pixel_ <= 1 << 16;
    if (small && width.inputs <= 2 * width.outputs) plan_shuffles(width.inputs * pixel_);
  }

  void operator()(const char* in, char* out) const {
    kernels().resample.shuffle_bytes(in, shuffles_.data(), int64_t(shuffles_.size()), out);
    // The pixels that no shuffle completed are copied singly, as one word if their size allows.
    const int64_t pixel = pixel_, count = int64_t(offsets_.size());
    const int64_t* offsets = offsets_.data();
    if (pixel > 8 || (pixel & (pixel - 1))) {
      for (int64_t i = shuffled_; i < count; ++i)
        memcpy(out + i * pixel, in + offsets[i], size_t(pixel));
      return;
    }
    with_word(int(pixel), [=, first = shuffled_](auto word) {
      for (int64_t i = first; i < count; ++i) memcpy(out + i * pixel, in + offsets[i], sizeof word);
    });
  }

 private:
  // A shuffle loads a window of kShuffleBytes of input and stores as many bytes. Those that need
  // input past the window come out wrong, and the next shuffle or copy overwrites them. The next
  // output byte to plan is byte `part` of `pixel`.
  void plan_shuffles(int64_t in_bytes) {
    const int64_t out_bytes = int64_t(offsets_.size()) * pixel_;
    int64_t pixel = 0, part = 0;
    while (pixel * pixel_ + part + kShuffleBytes <= out_bytes && in_bytes >= kShuffleBytes) {
      const int64_t from = lesser(offsets_[size_t(pixel)], in_bytes - kShuffleBytes);
      Shuffle shuffle{{}, int32_t(from), int32_t(pixel * pixel_ + part)};
      for (uint8_t& pick : shuffle.picks) {
        const int64_t place = offsets_[size_t(pixel)] + part - from;
        if (place >= kShuffleBytes) break;
        pick = uint8_t(place);
        if (++part == pixel_) part = 0, ++pixel;
      }
      shuffles_.push_back(shuffle);
    }
    shuffled_ = pixel;
  }

  int64_t pixel_, shuffled_ = 0;  // bytes in a pixel, and pixels that the shuffles complete
  std::vector<int64_t> offsets_;
  std::vector<Shuffle> shuffles_;
};

}  // namespace

// No axis may be empty, and there must be a plane: one channel of an image, or a whole image if
// channels come last. Each thread takes about four bands of output rows, to even out the load.
void copy_nearest(const Images& images, const AxisPlan (&axes)[3], int max_threads) {
  const AxisPlan &depth = axes[0], &height = axes[1], &width = axes[2];
  const int64_t pixel = images.channels * size_of(images.type);
  const int64_t in_bytes = width.inputs * pixel, out_bytes = width.outputs * pixel;
  const RowCopier copy(width, pixel);
  std::vector<int64_t> sources(size_t(height.outputs));
  for (size_t y = 0; y < sources.size(); ++y) sources[y] = height.nearest(int64_t(y));

  const int64_t rows = images.planes * depth.outputs * height.outputs;
  const int threads = threads_for(rows * out_bytes, max_threads);
  const int64_t band =
      ceil_div(rows, greater<int64_t>(4 * threads, rows * out_bytes / kLongestShare));
  parallel_for(ceil_div(rows, band), threads, [&](int64_t task) {
    int64_t row = task * band, previous = -1;
    for (const int64_t end = lesser(rows, row + band); row < end;) {
      const int64_t slice = row / height.outputs, plane = slice / depth.outputs;
      const int64_t top =
          (plane * depth.inputs + depth.nearest(slice % depth.outputs)) * height.inputs;
      for (size_t y = size_t(row % height.outputs); y < sources.size() && row < end; ++y, ++row) {
        char* out = images.out + row * out_bytes;
        if (top + sources[y] == previous) {
          memcpy(out, out - out_bytes, size_t(out_bytes));
        } else {
          previous = top + sources[y];
          copy(images.in + previous * in_bytes, out);
        }
      }
    }
  });
}

}  // namespace lowp
