// Implements spread.h: sums a row's elements and squares, and derives its mean and scale.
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
    : members_(members), known_{double(members.length), eps, centres} {
  estimate(add_moments(members, kernels().layers.norms[members.type].moments[centres], threads),
           threads);
}

Spread::Spread(const Members& members, const TwoSums& moments, double eps)
    : members_(members), known_{double(members.length * members.runs), eps, true} {
  estimate(moments, 1);
}

void Spread::estimate(const TwoSums& moments, int threads) {
  const double squares = moments.second.high + moments.second.low, whole = known_.count * squares;
  if (!isfinite(whole)) return;
  largest_element_ = sqrt(squares);
  known_.estimate(moments.first.high + moments.first.low, squares, kMomentError);
  // A large mean cancels so many digits that most results would stay open.
  if (whole > known_.squares.value.high * (members_.type == kFloat32 ? 0x1p6 : 0x1p14))
    return refine(threads);
  set_scaling();
}

void Spread::refine(int threads) {
  const auto kernel = kernels().layers.norms[members_.type].twofold_moments;
  const TwoSums moments = add_moments(members_, kernel, threads);
  known_.refine(moments.first, moments.second);
  set_scaling();
}

void Spread::set_scaling() {
  const auto [mean, mean_low] = known_.mean.value;
  const double scale = known_.scale.high;
  const double shared = 1.01 * (known_.mean.error + 2 * kUnitRoundoff * fabs(mean_low)) * scale;
  scaling_ = {mean, mean_low, scale, known_.relative, shared, sqrt(known_.count)};
}

bool Spread::store_variance(Twofold divisor, char* out, int threads) {
  const Type type = members_.type;
  const auto store = [&] {
    return store_decided(known_.variance(divisor, format_of(type)), type, out);
  };
  return is_usable() && (store() || (!known_.is_refined && (refine(threads), store())));
}

bool Spread::store_normalised(double x, double weight, double bias, char* out) {
  const Type type = members_.type;
  const auto store = [&] {
    return store_decided(known_.normalised(x, weight, bias, format_of(type)), type, out);
  };
  return store() || (!known_.is_refined && (refine(1), store()));
}

}  // namespace lowp
