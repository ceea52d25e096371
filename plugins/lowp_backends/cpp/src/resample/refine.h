// Interpolation's second stage. Each element that its row's error bound left undecided is summed
// again in a vector lane, with a tighter bound for that element alone. An element is undecided if
// the two ends of its error interval round differently. A tap is one input with its weight.
#pragma once

#include "resample/grid.h"

namespace lowp {

class Refiner {
 public:
  // A sum with rounded weights errs by at most `relative_error` times the sum of its terms'
  // magnitudes.
  void start(const Grid& grid, double relative_error);
  // Queues elements of an output row, which holds each column's channels in turn. `elements` count
  // from the first channel of `column`. Each must have at least one tap, and only finite inputs.
  // `whole` asks for the weights as integers over a divisor, not rounded, which is slower and
  // decides ties. Their products with an input must be exact in double.
  void add(int64_t row, int64_t column, const int32_t* elements, int64_t count, bool whole);
  // Stores all queued elements. One that is still undecided is computed exactly, in integers.
  void finish();

 private:
  // The longest queue, a rough choice that is a multiple of the most doubles that a vector holds.
  static constexpr int64_t kCapacity = 136, kMostLanes = 8;

  void add_sources(Grid::Position at);
  void lay_out_columns();
  void sum();

  const Grid* grid_;
  double relative_error_;
  RowCursor cursor_;
  bool whole_;
  int64_t count_, capacity_, rows_;  // elements queued, their limit, and lists in sources_
  Tile sums_;                        // each lane's sum in two doubles, and its error bound
  struct Place {
    int64_t row, element, sources;  // `sources` is where its input rows start in sources_
  } places_[kCapacity];
  // An input row. A row or column with fewer taps than the most repeats its last, with no weight.
  struct Source {
    const char* start;
    double weight;
  };
  std::vector<Source> sources_;
  // The byte offset and the weight of lane i's tap t along an input row, at t * capacity_ + i.
  std::vector<int64_t> offsets_;
  std::vector<double> weights_;
  double divisors_[kCapacity] = {}, ends_[2][kCapacity] = {};  // ends_: the error intervals
};

}  // namespace lowp
