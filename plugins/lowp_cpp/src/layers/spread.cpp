#include "layers/spread.h"

#include "layers/rows.h"

namespace lowp {
namespace {

TwoSums add_moments(const Members& members, TwoSums (*kernel)(const char*, int64_t), int threads) {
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

}  // namespace

Spread::Spread(const Members& members, bool centres, double eps, int threads)
    : members_(members), count_(double(members.length)), eps_(eps), centres_(centres) {
  estimate(add_moments(members, kernels().layers.norms[members.type].moments[centres], threads),
           threads);
}

Spread::Spread(const Members& members, const TwoSums& moments, double eps)
    : members_(members), count_(double(members.length * members.runs)), eps_(eps), centres_(true) {
  estimate(moments, 1);
}

// The sum of the magnitudes is at most sqrt(count * squares), which bounds the error of the sum,
// and so of its square.
void Spread::estimate(const TwoSums& moments, int threads) {
  const double sum = moments.first.high + moments.first.low;
  const double squares = moments.second.high + moments.second.low, whole = count_ * squares;
  if (!isfinite(whole)) return;
  largest_element_ = sqrt(squares);
  if (centres_) mean_ = {sum / count_, kMomentError * sqrt(whole) / count_};
  squares_ = {whole - sum * sum, (centres_ ? 3 : 1) * kMomentError * whole};
  // A large mean cancels so many digits that most results would stay open.
  if (whole > squares_.value.high * (members_.type == kFloat32 ? 0x1p6 : 0x1p14))
    return refine(threads);
  set_scaling();
}

void Spread::refine(int threads) {
  const auto kernel = kernels().layers.norms[members_.type].twofold_moments;
  const TwoSums moments = add_moments(members_, kernel, threads);
  const Bounded sum = centres_ ? bounded(moments.first) : Bounded{0, 0};
  const Bounded squares = bounded(moments.second);
  const auto [high, low] = sum.value;
  Estimate<double> whole{0, 0, count_ * squares.error + sum.error * (2 * fabs(high) + sum.error)};
  add_product(whole, count_, squares.value.high), add_product(whole, -high, high);
  add_product(whole, count_, squares.value.low), add_product(whole, -2 * high, low);
  add_product(whole, -low, low);
  mean_ = quotient(sum, count_), squares_ = bounded(whole), is_refined_ = true;
  set_scaling();
}

void Spread::set_scaling() {
  const double per_square = 1 / (count_ * count_), square = squares_.value.high * per_square + eps_;
  const double scale = 1 / sqrt(square);
  double relative = 0.51 * squares_.error * per_square / square;
  is_usable_ = square > 0x1p-900 && square < 0x1p900 && relative < 0x1p-10;
  scale_ = scale;
  if (is_refined_ && is_usable_) {
    // One of Newton's steps.
    const Twofold precise = squares_.value / count_ / count_ + eps_;
    scale_ = scale_ + scale_ * (1 - precise * scale * scale) * 0.5;
  }
  relative += is_refined_ ? kTwofoldError : 5 * kUnitRoundoff;
  const auto [mean, mean_low] = mean_.value;
  const double shared = 1.01 * (mean_.error + 2 * kUnitRoundoff * fabs(mean_low)) * scale;
  scaling_ = {mean, mean_low, scale_.high, relative, shared, sqrt(count_)};
}

bool Spread::store_variance(Twofold divisor, char* out, int threads) {
  const auto store = [&] {
    return store_sum(0, quotient(squares_, divisor * count_), members_.type, out);
  };
  if (!is_usable_) return false;
  return store() || (!is_refined_ && (refine(threads), store()));
}

bool Spread::store_normalised(double x, double weight, double bias, char* out) {
  const auto store = [&] {
    const Twofold factor = scale_ * weight, product = (x - mean_.value) * factor;
    const double error =
        1.01 * mean_.error * fabs(factor.high) + scaling_.relative * fabs(product.high);
    return is_usable_ && store_sum(bias, {product, error}, members_.type, out);
  };
  return store() || (!is_refined_ && (refine(1), store()));
}

}  // namespace lowp
