// The elements that a row's bound left undecided, each summed again with a bound of its own.
#pragma once

#include "resample/grid.h"

namespace lowp {

class Refiner {
 public:
  // A sum with rounded weights is within `relative_error` of the sum of its terms' magnitudes.
  void start(const Grid& grid, double relative_error);
  // `elements` count from the first channel of `column`. All their inputs must be finite.
  // `whole` weights are slower and decide ties. Their products with an input must fit a double.
  void add(int64_t row, int64_t column, const int32_t* elements, int64_t count, bool whole);
  // Stores all that were added. What is still undecided is settled in integers.
  void finish();

 private:
  static constexpr int64_t kCapacity = 256;

  const Grid* grid_;
  double relative_error_;
  std::vector<SourceRow> sources_;
  int64_t count_;
  Tile sums_;
  Place places_[kCapacity];
  int64_t rows_[kCapacity];
  double divisors_[kCapacity] = {}, ends_[2][kCapacity] = {};
};

}  // namespace lowp
