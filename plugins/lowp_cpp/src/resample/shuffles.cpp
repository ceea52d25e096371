#include "resample/shuffles.h"

#include <algorithm>

#include "runtime/isa.h"

namespace lowp {
namespace {

constexpr int kMostLanes = 16;

// The taps that one vector of outputs has yet to take.
class Block {
 public:
  // Of the elements from `first` on, and before `end`.
  Block(const Taps& taps, int64_t channels, int64_t first, int64_t end)
      : taps_(taps),
        channels_(channels),
        lanes_(int(lesser<int64_t>(kernels().resample.batch, end - first))) {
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

  // Each lane whose next tap is in the window takes it: take(lane, place in the window, weight).
  template <class Take>
  void advance(int window, Take take) {
    const int64_t start = lowest_;
    lowest_ = kNone;
    for (int i = 0; i < lanes_; ++i) {
      if (source_[i] - start < window) {
        take(i, source_[i] - start, taps_.float_weight[size_t(next_[i]++)]);
        source_[i] = source(i);
      }
      lowest_ = lesser(lowest_, source_[i]);
    }
  }

  int64_t count_terms(int window) const {
    int64_t terms = 0;
    for (Block rest = *this; !rest.is_done(); ++terms) rest.advance(window, [](auto...) {});
    return terms;
  }

 private:
  static constexpr int64_t kNone = INT64_MAX;

  int64_t source(int i) const {
    return next_[i] < end_[i] ? taps_.index[size_t(next_[i])] * channels_ + channel_[i] : kNone;
  }

  const Taps& taps_;
  int64_t channels_;
  int lanes_;
  int64_t lowest_ = kNone;
  int64_t next_[kMostLanes], end_[kMostLanes], channel_[kMostLanes], source_[kMostLanes];
};

}  // namespace

bool ShufflePlan::build(const Taps& width, int64_t channels, int64_t begin, int64_t end,
                        int64_t origin) {
  const ResampleKernels& table = kernels().resample;
  const int lanes = table.batch;
  if (!table.mix_shuffled[0] || channels >= lanes) return false;
  const int64_t first = begin * channels, last = end * channels;
  const int64_t blocks = ceil_div<int64_t>(last - first, lanes);

  // Rough cycles for a vector of outputs, on a sample of three.
  double narrow = 0, wide = 0;
  for (int quarter = 1; quarter <= 3; ++quarter) {
    const Block block(width, channels, first + blocks * quarter / 4 * lanes, last);
    narrow += 2.0 / 3 * double(block.count_terms(lanes));
    wide += 3.0 / 3 * double(block.count_terms(2 * lanes));
  }
  const double ratio = double(width.inputs) / double(width.outputs);
  const double turned = 8 * (1 + ratio) + 1.5 * double(width.index.size()) / double(width.outputs);
  if (turned < lesser(narrow, wide)) return false;

  const bool is_wide = wide < narrow;
  std::vector<float> weights;
  for (int64_t at = first; at < last; at += lanes) {
    counts_.push_back(0);
    for (Block block(width, channels, at, last); !block.is_done(); ++counts_.back()) {
      const size_t term = picks_.size();
      starts_.push_back(int32_t(block.window_start() - origin * channels));
      picks_.resize(term + size_t(lanes)), weights.resize(picks_.size());
      block.advance(lanes << is_wide, [picks = &picks_[term], own = &weights[term]](
                                          int lane, int64_t place, float weight) {
        picks[lane] = uint8_t(place), own[lane] = weight;
      });
    }
  }
  float* const aligned = weights_.reserve(int64_t(weights.size()));
  std::copy(weights.begin(), weights.end(), aligned);
  view_ = {blocks, is_wide, counts_.data(), starts_.data(), picks_.data(), aligned};
  return true;
}

}  // namespace lowp
