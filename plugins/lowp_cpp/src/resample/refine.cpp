#include "resample/refine.h"

#include "runtime/array.h"
#include "runtime/isa.h"

namespace lowp {

void Refiner::start(const Grid& grid, double relative_error) {
  grid_ = &grid, relative_error_ = relative_error, count_ = 0, cursor_ = {};
  const int64_t taps = grid.most_sources() + grid.width.most_taps;
  capacity_ = lesser(kCapacity, round_up(2048 / (taps + 1) + 1, kMostLanes));
}

void Refiner::add(int64_t row, int64_t column, const int32_t* elements, int64_t count, bool whole) {
  if (count == 0) return;
  if (count_ && whole != whole_) finish();
  whole_ = whole;
  const Grid::Position at = cursor_.locate(*grid_, row);
  const int64_t first = column * grid_->images.channels;
  for (int64_t i = 0; i < count; ++i) {
    places_[count_] = {row, first + elements[i], at};
    if (++count_ == capacity_) finish();
  }
}

void Refiner::lay_out() {
  const Grid& grid = *grid_;
  const double *deep = grid.depth.view<double>(whole_).weight,
               *high = grid.height.view<double>(whole_).weight;
  const TapView<double> across = grid.width.view<double>(whole_);
  const int64_t channels = grid.images.channels, size = size_of(grid.images.type);
  const int64_t down = grid.most_sources(), taps = grid.width.most_taps, pitch = capacity_;
  rows_.resize(size_t(down * pitch)), row_weights_.resize(rows_.size());
  offsets_.resize(size_t(taps * pitch)), weights_.resize(offsets_.size());
  const char **const rows = rows_.data(), *const in = grid.images.in;
  int64_t* const offsets = offsets_.data();
  double *const row_weights = row_weights_.data(), *const weights = weights_.data();
  const int64_t stride = grid.input(1, 0) - in, count = count_;
  static constexpr char zero[sizeof(float)] = {};
  // The spare lanes of the last vector repeat the last place.
  for (int64_t lane = 0; lane < round_up(count, kMostLanes); ++lane) {
    const Place& place = places_[lesser(lane, count - 1)];
    const int64_t column = channels == 1 ? place.element : place.element / channels;
    const int64_t first = across.first[column], channel = place.element - column * channels;
    int64_t own = across.first[column + 1] - first, used = 0;
    if (own) {
      grid.for_each_source(place.at, [&](int64_t source, int64_t d, int64_t h) {
        rows[used * pitch + lane] = in + source * stride;
        row_weights[used++ * pitch + lane] = deep[d] * high[h];
      });
    }
    const char* const spare = used ? rows[lane] : zero;
    if (used == 0) own = 0;
    for (; used < down; ++used) rows[used * pitch + lane] = spare, row_weights[used * pitch + lane] = 0;
    int64_t t = 0, offset = 0;
    for (; t < own; ++t) {
      offsets[t * pitch + lane] = offset = (across.index[first + t] * channels + channel) * size;
      weights[t * pitch + lane] = across.weight[first + t];
    }
    for (; t < taps; ++t) offsets[t * pitch + lane] = offset, weights[t * pitch + lane] = 0;
    divisors_[lane] = whole_ ? grid.depth.divisor[place.at.z] * grid.height.divisor[place.at.y] *
                                   grid.width.divisor[size_t(column)]
                             : 1;
  }
}

void Refiner::sum() {
  const int64_t down = grid_->most_sources(), taps = grid_->width.most_taps;
  lay_out();
  sums_.reset(count_), sums_.expand();
  for (int64_t r = 0; r < down; ++r) {
    const size_t at = size_t(r * capacity_);
    kernels().resample.add_taps[grid_->images.type][whole_](
        {&rows_[at], &row_weights_[at], taps, capacity_, offsets_.data(), weights_.data()}, sums_);
  }
  // With whole weights, each addition to `low` errs by at most a unit roundoff of all that it got.
  const double scale = whole_ ? double(down * taps) * kUnitRoundoff : relative_error_;
  for (int64_t i = 0; i < count_; ++i) sums_.error[i] *= scale;
}

void Refiner::finish() {
  if (count_ == 0) return;
  const Type type = grid_->images.type;
  sum();
  kernels().reduce.enclose_quotients(sums_, divisors_, ends_[0], ends_[1]);
  char codes[2][kCapacity * sizeof(float)];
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
  count_ = 0;
}

}  // namespace lowp
