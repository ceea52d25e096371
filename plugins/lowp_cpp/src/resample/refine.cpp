#include "resample/refine.h"

#include "runtime/array.h"
#include "runtime/isa.h"

namespace lowp {

void Refiner::start(const Grid& grid, double relative_error) {
  grid_ = &grid, relative_error_ = relative_error, count_ = 0;
  sums_.reset(kCapacity), sums_.expand();
}

void Refiner::add(int64_t row, int64_t column, const int32_t* elements, int64_t count, bool whole) {
  if (count == 0) return;
  const Grid& grid = *grid_;
  const Grid::Position at = grid.locate(row);
  const double *deep = grid.depth.view<double>(whole).weight,
               *high = grid.height.view<double>(whole).weight;
  sources_.clear();
  grid.for_each_source(at, [&](int64_t source, int64_t d, int64_t h) {
    sources_.push_back({grid.input(source, 0), deep[d] * high[h]});
  });
  const Support support{sources_.data(), int64_t(sources_.size()), grid.width.view<double>(whole),
                        grid.images.channels, relative_error_};
  const double divisor = grid.depth.divisor[at.z] * grid.height.divisor[at.y];
  const int32_t channels = int32_t(grid.images.channels);
  while (count) {
    const int64_t first = count_;
    for (; count && count_ < kCapacity; --count, ++count_, ++elements) {
      const Place place{column + *elements / channels, *elements % channels};
      places_[count_] = place, rows_[count_] = row;
      divisors_[count_] = whole ? divisor * grid.width.divisor[size_t(place.column)] : 1;
    }
    kernels().resample.sum_places[grid.images.type][whole](support, places_, first, count_, sums_);
    if (count_ == kCapacity) finish();
  }
}

void Refiner::finish() {
  if (count_ == 0) return;
  const Type type = grid_->images.type;
  sums_.width = count_;
  kernels().reduce.enclose_quotients(sums_, divisors_, ends_[0], ends_[1]);
  char codes[2][kCapacity * sizeof(float)];
  for (int end = 0; end < 2; ++end) {
    kernels().resample.store_exact[type](ends_[end], count_, nullptr, 1, codes[end]);
  }
  with_word(size_of(type), [&](auto word) {
    for (size_t i = 0, size = sizeof word; i < size_t(count_); ++i) {
      const auto [column, channel] = places_[i];
      if (memcmp(codes[0] + i * size, codes[1] + i * size, size)) {
        settle_element(*grid_, rows_[i], column, channel);
      } else {
        memcpy(grid_->output(rows_[i], column) + size_t(channel) * size, codes[0] + i * size, size);
      }
    }
  });
  count_ = 0;
}

}  // namespace lowp
