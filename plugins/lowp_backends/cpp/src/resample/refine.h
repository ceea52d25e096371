// Interpolation's second stage. Each element that its row's error bound left undecided is summed
// again in a vector lane, with a tighter bound for that element alone.
#pragma once

#include "resample/grid.h"

namespace lowp {

class Refiner {
 public:
  // A sum with rounded weights is within `relative_error` of the sum of its terms' magnitudes.
  void start(const Grid& grid, double relative_error);
  // `elements` count from the first channel of `column`. Each must have inputs, all finite.
  // `whole` weights are slower and decide ties. Their products with an input must fit a double.
  void add(int64_t row, int64_t column, const int32_t* elements, int64_t count, bool whole);
  // Stores all that were added. What is still undecided is settled in integers.
  void finish();

 private:
  static constexpr int64_t kCapacity = 136, kMostLanes = 8;

  void add_sources(Grid::Position at);
  void lay_out_columns();
  void sum();

  const Grid* grid_;
  double relative_error_;
  RowCursor cursor_;
  bool whole_;
  int64_t count_, capacity_, rows_;
  Tile sums_;
  struct Place {
    int64_t row, element, sources;  // `sources` is where its input rows start in sources_
  } places_[kCapacity];
  // A row or a column with few taps repeats one, with no weight.
  struct Source {
    const char* start;
    double weight;
  };
  std::vector<Source> sources_;
  // For tap t of lane i at t * capacity_ + i.
  std::vector<int64_t> offsets_;
  std::vector<double> weights_;
  double divisors_[kCapacity] = {}, ends_[2][kCapacity] = {};
};

}  // namespace lowp
