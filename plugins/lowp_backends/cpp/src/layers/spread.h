// The mean and the scale that normalise a row, or one group of channels, with their error bounds.
#pragma once

#include "layers/rows.h"
#include "layers/scalar.h"
#include "lowp/deviations.h"

namespace lowp {

// The elements normalised together: `runs` runs of `length` contiguous ones, `pitch` bytes apart.
struct Members {
  const char* start;
  Type type;
  int64_t length, runs, pitch;
};

// Starts with the moments (the sums of the members and of their squares) in double. It refines
// them, by summing again in two doubles, once a result is undecided: its error bound allows two
// roundings. Deviations does the arithmetic, and a Scaling is what the vector kernels read of it.
// The scale is 1 / sqrt(variance + eps). TwoSums holds the two moments, in that order.
class Spread {
 public:
  // For members in one run. Without centring, as in RMS norm, the mean counts as zero.
  Spread(const Members& members, bool centres, double eps, int threads)
      : members_(members), known_{double(members.length), eps, centres} {
    estimate(add_moments(members, kernels().layers.norms[members.type].moments[centres], threads),
             threads);
  }

  // From moments that the caller has summed, each within kMomentError of its terms' magnitudes.
  Spread(const Members& members, const TwoSums& moments, double eps)
      : members_(members), known_{double(members.length * members.runs), eps, true} {
    estimate(moments, 1);
  }

  // False if an element is not finite, or if the results would be 0 / 0.
  bool is_usable() const { return known_.is_usable; }
  bool is_finite() const { return is_finite_; }
  const Scaling& scaling() const { return scaling_; }
  // A bound on every element's magnitude: the root of the sum of squares.
  double largest_element() const { return largest_element_; }

  // These two store a result and return true if it is decided, if need be after refining once.
  bool store_variance(Twofold divisor, char* out, int threads) {
    const Type type = members_.type;
    const auto store = [&] {
      return store_decided(known_.variance(divisor, format_of(type)), type, out);
    };
    return is_usable() && (store() || (!known_.is_refined && (refine(threads), store())));
  }

  bool store_normalised(double x, double weight, double bias, char* out) {
    const Type type = members_.type;
    const auto store = [&] {
      return store_decided(known_.normalised(x, weight, bias, format_of(type)), type, out);
    };
    return store() || (!known_.is_refined && (refine(1), store()));
  }

 private:
  static TwoSums add_moments(const Members& members, TwoSums (*kernel)(const char*, int64_t),
                             int threads) {
    const auto [start, type, length, runs, pitch] = members;
    const int size = size_of(type);
    if (runs == 1) {
      return gather_chunks(length, threads, TwoSums{}, [&](int64_t first, int64_t count) {
        return kernel(members.start + first * size, count);
      });
    }
    Loops loops;
    loops.add({runs, pitch, 0}), loops.add({length, size, 0});
    loops.arrange(&Axis::in_stride);
    TwoSums sums{};
    for_each_run(start, loops, size, 0, runs * length,
                 [&](const char* run, int64_t count) { sums.add(kernel(run, count)); });
    return sums;
  }

  void estimate(const TwoSums& moments, int threads) {
    const double squares = moments.second.high + moments.second.low, whole = known_.count * squares;
    is_finite_ = isfinite(whole);
    if (!is_finite_) return;
    largest_element_ = sqrt(squares);
    known_.estimate(moments.first.high + moments.first.low, squares, kMomentError);
    // `whole` is count^2 times the mean square, and known_.squares is count^2 times the variance.
    // If their ratio is large, so many bits cancel that most results would be undecided, so refine
    // at once. The limits, 6 bits and 14, are rough choices.
    if (whole > known_.squares.value.high * (members_.type == kFloat32 ? 0x1p6 : 0x1p14))
      return refine(threads);
    set_scaling();
  }

  void refine(int threads) {
    const auto kernel = kernels().layers.norms[members_.type].twofold_moments;
    const TwoSums moments = add_moments(members_, kernel, threads);
    known_.refine(moments.first, moments.second);
    set_scaling();
  }

  void set_scaling() {
    const auto [mean, mean_low] = known_.mean.value;
    const double scale = known_.scale.high;
    // The absolute error that the mean brings to every normalised element, with 1% for this line's
    // own rounding. known_.relative bounds its relative error, and sqrt(count) its magnitude.
    const double shared = 1.01 * (known_.mean.error + 2 * kUnitRoundoff * fabs(mean_low)) * scale;
    scaling_ = {mean, mean_low, scale, known_.relative, shared, sqrt(known_.count)};
  }

  Members members_;
  Deviations known_;
  bool is_finite_ = false;
  double largest_element_ = 0;
  Scaling scaling_{};
};

}  // namespace lowp
