// Implements refine.h: collects undecided elements, and sums a batch of them, one to a vector lane.
// An element of an interpolation is undecided if the ends of its error interval round differently.
// A tap is one input with its weight, and a source is an input row. Whole weights are integers over
// a divisor: they are exact, and so decide ties, while the other weights are rounded.
#include "resample/refine.h"

#include "runtime/array.h"
#include "runtime/isa.h"

namespace lowp {

// With rounded weights, a sum errs by at most `relative_error` times its terms' total magnitude.
void Refiner::start(const Grid& grid, double relative_error) {
  grid_ = &grid, relative_error_ = relative_error, count_ = rows_ = 0, cursor_ = {};
  const int64_t taps = grid.most_sources() + grid.width.most_taps;
  // More taps make a smaller batch, which keeps the tables near 2048 entries, a rough choice.
  capacity_ = lesser(kCapacity, round_up(2048 / (taps + 1) + 1, kMostLanes));
  sources_.resize(size_t(grid.most_sources() * capacity_));
  offsets_.resize(size_t(grid.width.most_taps * capacity_)), weights_.resize(offsets_.size());
}

// Lists one output row's sources, padded with weights of zero so that all lanes loop alike.
void Refiner::add_sources(Grid::Position at) {
  const double *deep = grid_->depth.view<double>(whole_).weight,
               *high = grid_->height.view<double>(whole_).weight;
  Source* next = &sources_[size_t(rows_++ * grid_->most_sources())];
  Source* const end = next + grid_->most_sources();
  grid_->for_each_source(at, [&](int64_t source, int64_t d, int64_t h) {
    *next++ = {grid_->input(source, 0), deep[d] * high[h]};
  });
  for (; next != end; ++next) *next = {next[-1].start, 0};
}

// Queues elements of one output row, counted from the first channel of `column`. A batch has only
// one kind of weights, whole or rounded, and is finished when it is full.
void Refiner::add(int64_t row, int64_t column, const int32_t* elements, int64_t count, bool whole) {
  if (count == 0) return;
  if (count_ && whole != whole_) finish();
  whole_ = whole;
  const Grid& grid = *grid_;
  const Grid::Position at = cursor_.locate(grid, row);
  const int64_t first = column * grid.images.channels;
  const double divisor = whole ? grid.depth.divisor[at.z] * grid.height.divisor[at.y] : 1;
  while (count) {
    const int64_t sources = rows_ * grid.most_sources(), begin = count_;
    const int64_t taken = lesser(count, capacity_ - begin);
    add_sources(at);
    for (int64_t i = 0; i < taken; ++i) {
      places_[begin + i] = {row, first + elements[i], sources}, divisors_[begin + i] = divisor;
    }
    elements += taken, count -= taken;
    if ((count_ += taken) == capacity_) finish();
  }
}

// Tabulates each lane's taps along the width, padded likewise, and completes its divisor.
void Refiner::lay_out_columns() {
  const TapView<double> across = grid_->width.view<double>(whole_);
  const int64_t channels = grid_->images.channels, size = size_of(grid_->images.type);
  const int64_t lanes = round_up(count_, kMostLanes), taps = grid_->width.most_taps;
  int64_t firsts[kCapacity], lasts[kCapacity], lane_channels[kCapacity];
  const double* const divisors = whole_ ? grid_->width.divisor.data() : nullptr;
  for (int64_t i = 0; i < lanes; ++i) {
    const int64_t element = places_[i].element;
    const int64_t column = channels == 1 ? element : element / channels;
    firsts[i] = across.first[column], lasts[i] = across.first[column + 1] - 1;
    lane_channels[i] = element - column * channels;
    if (divisors) divisors_[i] *= divisors[column];
  }
  for (int64_t t = 0; t < taps; ++t) {
    int64_t* const offsets = &offsets_[size_t(t * capacity_)];
    double* const weights = &weights_[size_t(t * capacity_)];
    for (int64_t i = 0; i < lanes; ++i) {
      const int64_t tap = lesser(firsts[i] + t, lasts[i]);
      offsets[i] = (across.index[tap] * channels + lane_channels[i]) * size;
      weights[i] = tap == firsts[i] + t ? across.weight[tap] : 0;
    }
  }
}

// Sums each lane in two doubles, high and low, with an error bound. Spare lanes repeat the first.
void Refiner::sum() {
  const int64_t down = grid_->most_sources(), taps = grid_->width.most_taps;
  const int64_t lanes = round_up(count_, kMostLanes);
  for (int64_t i = count_; i < lanes; ++i) places_[i] = places_[0], divisors_[i] = 1;
  lay_out_columns();
  sums_.reset(count_), sums_.expand();  // expand() makes `low` and `error` usable
  const char* rows[kCapacity];
  double weights[kCapacity];
  for (int64_t r = 0; r < down; ++r) {
    const Source* const sources = &sources_[size_t(r)];
    for (int64_t i = 0; i < lanes; ++i) {
      rows[i] = sources[places_[i].sources].start, weights[i] = sources[places_[i].sources].weight;
    }
    kernels().resample.add_taps[grid_->images.type][whole_](
        {rows, weights, taps, capacity_, offsets_.data(), weights_.data()}, sums_);
  }
  // So far `error` is a sum of magnitudes: of the terms, or with whole weights of what went to
  // `low`. Each of the down * taps additions to `low` errs by at most a unit roundoff of that sum.
  const double scale = whole_ ? double(down * taps) * kUnitRoundoff : relative_error_;
  for (int64_t i = 0; i < count_; ++i) sums_.error[i] *= scale;
}

// Rounds both ends of each interval. Where their bits differ, settle_element() works in integers.
void Refiner::finish() {
  if (count_ == 0) return;
  const Type type = grid_->images.type;
  sum();
  kernels().reduce.enclose_quotients(sums_, divisors_, ends_[0], ends_[1]);
  char codes[2][kCapacity * sizeof(float)];  // float64 never comes here
  for (int end = 0; end < 2; ++end) {
    kernels().resample.store_exact[type](ends_[end], count_, nullptr, 1, codes[end]);
  }
  with_word(size_of(type), [&](auto word) {
    char* const out = grid_->images.out;
    const int64_t channels = grid_->images.channels, length = grid_->width.outputs * channels;
    for (size_t i = 0, size = sizeof word, count = size_t(count_); i < count; ++i) {
      const int64_t row = places_[i].row, element = places_[i].element;
      if (memcmp(codes[0] + i * size, codes[1] + i * size, size)) {
        settle_element(*grid_, row, element / channels, element % channels);
      } else {
        memcpy(out + size_t(row * length + element) * size, codes[0] + i * size, size);
      }
    }
  });
  count_ = rows_ = 0;
}

}  // namespace lowp
