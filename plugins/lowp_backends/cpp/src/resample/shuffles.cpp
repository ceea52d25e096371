// Implements shuffles.h. For each vector of outputs, it finds the windows of the input row that
// hold their taps, and which element of a window each lane picks. A tap is one input with its
// weight, and a window is a stretch of input that one shuffle can reach. A term is one shuffle and
// multiply-add, in which each lane takes its next tap if the window holds it. A plan covers
// output columns [begin, end), of rows whose channels are interleaved and whose offsets count from
// input column `origin`. A plan of floats reads a padded copy that starts there. A plan of bytes
// reads the image's own row, so it may look before `origin`, and must stop at the row's end.
// `width` has the taps along a row: those of column c are first[c] to first[c + 1].
#include "resample/shuffles.h"

#include <algorithm>

#include "runtime/isa.h"

namespace lowp {
namespace {

// The taps that one vector of outputs has yet to take.
class Block {
 public:
  // Covers up to `lanes` output elements, from `first` on and before `end`.
  Block(const Taps& taps, int64_t channels, int lanes, int64_t first, int64_t end)
      : taps_(taps), channels_(channels), lanes_(int(lesser<int64_t>(lanes, end - first))) {
    int64_t column = first / channels, channel = first % channels;
    for (int i = 0; i < lanes_; ++i) {
      next_[i] = taps.first[size_t(column)], end_[i] = taps.first[size_t(column) + 1];
      channel_[i] = channel;
      lowest_ = lesser(lowest_, source_[i] = source(i));
      if (++channel == channels) channel = 0, ++column;
    }
  }

  bool is_done() const { return lowest_ == kNone; }
  int64_t window_start() const { return lowest_; }

  // Each lane takes up to Most taps that are in the window: take(slot, place in the window, tap).
  // A lane has Most slots.
  template <int Most = 1, class Take>
  void advance(int64_t start, int window, Take take) {
    lowest_ = kNone;
    for (int i = 0; i < lanes_; ++i) {
      for (int n = 0; n < Most && source_[i] - start < window; ++n) {
        take(i * Most + n, source_[i] - start, size_t(next_[i]++));
        source_[i] = source(i);
      }
      lowest_ = lesser(lowest_, source_[i]);
    }
  }

  // Whether a window from `start` serves as many lanes as a new one would.
  bool can_keep(int64_t start, int window) const {
    bool loses = false;
    for (int i = 0; i < lanes_; ++i)
      loses |= (source_[i] - start >= window) & (source_[i] - lowest_ < window);
    return !loses;
  }

  int64_t count_terms(int window) const {
    int64_t terms = 0;
    for (Block rest = *this; !rest.is_done(); ++terms) {
      rest.advance(rest.lowest_, window, [](auto...) {});
    }
    return terms;
  }

 private:
  static constexpr int64_t kNone = INT64_MAX;

  // The input element that lane i needs next.
  int64_t source(int i) const {
    return next_[i] < end_[i] ? taps_.index[size_t(next_[i])] * channels_ + channel_[i] : kNone;
  }

  const Taps& taps_;
  int64_t channels_;
  int lanes_;
  int64_t lowest_ = kNone;
  int64_t next_[kMostBatch], end_[kMostBatch], channel_[kMostBatch], source_[kMostBatch];
};

}  // namespace

// Plans rows of floats. Returns false if this instruction set has no such kernel, or if another
// way is quicker.
bool ShufflePlan::build(const Taps& width, int64_t channels, int64_t begin, int64_t end,
                        int64_t origin) {
  const ResampleKernels& table = kernels().resample;
  const int lanes = table.batch;
  if (!table.mix_shuffled[0][0] || channels >= lanes) return false;
  const int64_t first = begin * channels, last = end * channels;
  const int64_t blocks = ceil_div<int64_t>(last - first, lanes);

  // Estimates the cycles for a vector of outputs, as the mean of three samples. A term costs about
  // 2 with a window of one vector (narrow), and 3 with two (wide). `turned` is the cost of
  // transposing the rows instead. All these figures are rough, and affect only speed.
  double narrow = 0, wide = 0;
  for (int quarter = 1; quarter <= 3; ++quarter) {
    const Block block(width, channels, lanes, first + blocks * quarter / 4 * lanes, last);
    narrow += 2.0 / 3 * double(block.count_terms(lanes));
    wide += 3.0 / 3 * double(block.count_terms(2 * lanes));
  }
  const double ratio = double(width.inputs) / double(width.outputs);
  const double turned = 8 * (1 + ratio) + 1.5 * double(width.index.size()) / double(width.outputs);
  if (turned < lesser(narrow, wide)) return false;

  const bool is_wide = wide < narrow;
  const int window = lanes << is_wide;
  std::vector<float> weights;
  // Dividing the cycles by a term's cost gives the terms. A quarter more is a margin.
  weights.reserve(size_t(double(blocks * lanes) * (is_wide ? wide / 3 : narrow / 2) * 1.25));
  picks_.reserve(weights.capacity());
  for (int64_t at = first; at < last; at += lanes) {
    counts_.push_back(0);
    int64_t start = 0;
    for (Block block(width, channels, lanes, at, last); !block.is_done(); ++windows_.back().terms) {
      if (counts_.back() == 0 || !block.can_keep(start, window)) {
        start = block.window_start(), ++counts_.back();
        windows_.push_back({int32_t(start - origin * channels), 0});
      }
      const size_t term = picks_.size();
      picks_.resize(term + size_t(lanes)), weights.resize(picks_.size());
      block.advance(start, window,
                    [picks = &picks_[term], slots = &weights[term],
                     all = width.float_weight.data()](int lane, int64_t place, size_t tap) {
                      picks[lane] = uint8_t(place), slots[lane] = all[tap];
                    });
    }
  }
  float* const aligned = weights_.reserve(int64_t(weights.size()));
  std::copy(weights.begin(), weights.end(), aligned);
  view_ = {blocks, is_wide, counts_.data(), windows_.data(), picks_.data(), aligned};
  return true;
}

// Whether uint8 pixels can be mixed as integers. The kernel takes two taps from each of two rows.
// The weights must be 16-bit integers over one divisor: `largest_unfolded`, the largest of their
// denominators. Their absolute sum (the gain) must be 1 but for rounding, so that none is negative.
// A row's offsets must fit 32 bits. ByteStage::suits() has seen to it that a row fills a window.
bool BytePlan::suits(const Grid& grid) {
  const Taps& width = grid.width;
  const auto divides = [&](double divisor) {
    return int(width.largest_unfolded) % int(divisor) == 0;
  };
  return kernels().resample.fused.blend_bytes && grid.most_sources() <= 2 && width.most_taps <= 2 &&
         width.largest_gain <= 1 + 0x1p-50 && width.largest_unfolded <= INT16_MAX &&
         width.inputs * grid.images.channels <= INT32_MAX &&
         std::all_of(width.divisor.begin(), width.divisor.end(), divides);
}

// Each four lanes have a window of 16 bytes, and a lane takes two taps to a term. Every pick is
// followed by 0x80, for which the shuffle gives zero, so that a byte widens to 16 bits.
void BytePlan::build(const Taps& width, int64_t channels, int64_t begin, int64_t end,
                     int64_t origin) {
  const int lanes = kernels().resample.batch, windows = lanes / 4;
  const int64_t first = begin * channels, last = end * channels;
  const int64_t last_start = width.inputs * channels - kShuffleBytes;
  const double divisor = width.largest_unfolded;
  for (int64_t at = first; at < last; at += lanes) {
    const size_t before = starts_.size();
    size_t terms = 0;
    for (int w = 0; w < windows && at + 4 * w < last; ++w) {
      Block block(width, channels, 4, at + 4 * w, last);
      for (size_t term = 0; !block.is_done(); ++term) {
        if (term == terms) {
          // A window that is not needed reads the start of the input row.
          starts_.resize(before + ++terms * size_t(windows), int32_t(-origin * channels));
          picks_.resize(starts_.size() * kShuffleBytes, 0x80), weights_.resize(picks_.size() / 2);
        }
        const size_t window = before + term * size_t(windows) + size_t(w);
        const int64_t start = lesser(block.window_start(), last_start);
        starts_[window] = int32_t(start - origin * channels);
        block.advance<2>(start, kShuffleBytes,
                         [=, picks = &picks_[window * kShuffleBytes],
                          weights = &weights_[window * kShuffleBytes / 2],
                          all = width.weight.data()](int slot, int64_t place, size_t tap) {
                           picks[2 * slot] = uint8_t(place);
                           weights[slot] = int16_t(all[tap] * divisor + 0.5);
                         });
      }
    }
    counts_.push_back(int32_t(terms));
  }
  view_ = {counts_.data(), starts_.data(), picks_.data(), weights_.data(), divisor};
}

}  // namespace lowp
