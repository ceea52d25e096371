// The mean and the scale that normalise a row, or one group of channels, with their error bounds.
#pragma once

#include "layers/scalar.h"
#include "lowp/deviations.h"

namespace lowp {

// `runs` runs of `length` contiguous elements, `pitch` bytes apart.
struct Members {
  const char* start;
  Type type;
  int64_t length, runs, pitch;
};

// Starts with sums in double, and sums the members again in two doubles once a result needs that.
class Spread {
 public:
  // Without centring, the mean counts as zero.
  Spread(const Members& members, bool centres, double eps, int threads);
  // From the moments, which have at most kMomentError.
  Spread(const Members& members, const TwoSums& moments, double eps);

  // False if an element is not finite, or if the results would be 0 / 0.
  bool is_usable() const { return known_.is_usable; }
  const Scaling& scaling() const { return scaling_; }
  // No element is larger.
  double largest_element() const { return largest_element_; }

  // These return whether they could decide the result.
  bool store_variance(Twofold divisor, char* out, int threads);
  bool store_normalised(double x, double weight, double bias, char* out);

 private:
  void estimate(const TwoSums& moments, int threads);
  void refine(int threads);
  void set_scaling();

  Members members_;
  Deviations known_;
  double largest_element_ = 0;
  Scaling scaling_{};
};

}  // namespace lowp
