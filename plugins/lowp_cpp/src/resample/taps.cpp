#include "resample/taps.h"

#include <numeric>
#include <stdexcept>
#include <utility>

namespace lowp {
namespace {

bool fits(Int128 x) { return x == int64_t(x); }

Int128 floor_div(Int128 a, Int128 b) {
  const Int128 quotient = fits(a) && fits(b) ? Int128(int64_t(a) / int64_t(b)) : a / b;
  return quotient - (quotient * b > a);
}

double to_double(Int128 x) { return fits(x) ? double(int64_t(x)) : double(x); }

// Euclid's, which takes one step where b divides a, as it mostly does here.
int64_t common_factor(int64_t a, int64_t b) {
  while (b) a = std::exchange(b, a % b);
  return a < 0 ? -a : a;
}

// Keys's cubic with a = -quarters / 4 at the distance d / q, times 4 q^3.
Int128 cubic(Int128 d, Int128 q, int quarters) {
  if (d >= 2 * q) return 0;
  if (d >= q) return -quarters * (d - q) * (d - 2 * q) * (d - 2 * q);
  return (d - q) * ((8 - quarters) * d * d - 4 * q * d - 4 * q * q);
}

// Calls tap(index, weight) by rising index. The weights of an output are relative to their sum.
template <class Tap>
void forward_taps(const AxisPlan& plan, int64_t i, Tap tap) {
  const int64_t last = plan.inputs - 1;
  if (plan.mode <= kNearestExact) return tap(plan.nearest(i), 1);
  if (plan.mode == kArea) {
    const int64_t begin = int64_t(floor_div(Int128(i) * plan.inputs, plan.outputs));
    const int64_t end = -int64_t(floor_div(-Int128(i + 1) * plan.inputs, plan.outputs));
    for (int64_t j = begin; j < end; ++j) tap(j, 1);
    return;
  }
  // Positions are in units of 1 / q of a pixel.
  const Int128 q = 2 * Int128(plan.step_over), centre = (2 * Int128(i) + 1) * plan.step;
  const int reach = plan.mode == kCubic ? 2 : 1;
  const auto filter = [&](Int128 offset, Int128 width) {
    const Int128 d = offset < 0 ? -offset : offset;
    return reach == 1 ? greater<Int128>(width - d, 0) : cubic(d, width, plan.antialias ? 2 : 3);
  };
  if (plan.antialias) {
    const Int128 width = greater<Int128>(2 * Int128(plan.step), q);
    const Int128 begin = greater<Int128>(floor_div(centre - reach * width + q / 2, q), 0);
    const Int128 end = lesser<Int128>(floor_div(centre + reach * width + q / 2, q), last + 1);
    for (Int128 j = begin; j < end; ++j) tap(int64_t(j), filter(j * q + q / 2 - centre, width));
    return;
  }
  const Int128 source = plan.align_corners ? 2 * Int128(i) * plan.step : centre - q / 2;
  const int64_t left = int64_t(floor_div(source, q));
  for (int64_t j = left + 1 - reach; j <= left + reach; ++j) {
    tap(lesser(greater<int64_t>(j, 0), last), filter(j * q - source, q));
  }
}

}  // namespace

Taps::Taps(const AxisPlan& plan, bool backward)
    : inputs(plan.inputs), outputs(plan.outputs), transposed(backward) {
  const double step = double(plan.step), over = double(plan.step_over);
  const double width = 2 * (plan.antialias ? greater(step, over) : over);
  if (plan.mode == kCubic && 32 * width * width * width * (width / over) > 0x1p126) {
    throw std::length_error("the axis is too long for exact cubic weights");
  }
  first.reserve(size_t(outputs) + 1), denominators.reserve(size_t(outputs));
  const int64_t longest = plan.antialias ? greater(inputs, outputs) : outputs;
  const size_t expected = size_t((plan.mode == kCubic ? 4 : 2) * longest + outputs);
  index.reserve(expected), numerator.reserve(expected);
  for (int64_t i = 0; i < outputs; ++i) {
    const size_t begin = index.size();
    first.push_back(int64_t(begin));
    Int128 sum = 0;
    forward_taps(plan, i, [&](int64_t j, Int128 value) {
      sum += value;
      if (index.size() > begin && index.back() == j) {
        value += numerator.back();
        index.pop_back(), numerator.pop_back();
      }
      if (value != 0) index.push_back(j), numerator.push_back(value);
    });
    // Smaller numbers keep more sums exact in double.
    if (sum < Int128(1) << 40) {
      int64_t common = int64_t(sum);
      for (size_t t = begin; t < index.size() && common > 1; ++t) {
        common = common_factor(int64_t(numerator[t]), common);
      }
      for (size_t t = begin; t < index.size() && common > 1; ++t) {
        numerator[t] = int64_t(numerator[t]) / common;
      }
      sum = int64_t(sum) / common;
    }
    denominators.push_back(sum);
  }
  first.push_back(int64_t(index.size()));
  if (backward) transpose();
  derive_doubles();
}

void Taps::transpose() {
  std::vector<int64_t> starts(size_t(inputs) + 1), sources(index.size());
  std::vector<Int128> values(index.size());
  for (int64_t j : index) ++starts[size_t(j) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int64_t> next = starts;
  for (size_t i = 0; i < size_t(outputs); ++i) {
    for (size_t t = size_t(first[i]); t < size_t(first[i + 1]); ++t) {
      const size_t place = size_t(next[size_t(index[t])]++);
      sources[place] = int64_t(i), values[place] = numerator[t];
    }
  }
  first.swap(starts), index.swap(sources), numerator.swap(values);
  std::swap(inputs, outputs);
}

void Taps::derive_doubles() {
  constexpr int64_t limit = int64_t{1} << 44;
  weight.resize(index.size()), whole.resize(index.size()), divisor.resize(size_t(outputs));
  bool small = true, dyadic = true;
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t begin = first[size_t(i)], end = first[size_t(i) + 1];
    Int128 common = 1;
    double gain = 0, partial_gains = 0;
    for (int64_t t = begin; t < end; ++t) {
      const Int128 below = denominator(i, t);
      gain += fabs(weight[size_t(t)] = to_double(numerator[size_t(t)]) / to_double(below));
      partial_gains += gain;
      small = small && below < limit;
      if (small && below != common) {
        common = common == 1
                     ? below
                     : int64_t(common) / common_factor(int64_t(common), int64_t(below)) * below;
      }
      small = small && common < limit;
    }
    largest_gain = greater(largest_gain, gain), most_taps = greater(most_taps, end - begin);
    largest_partial_gains = greater(largest_partial_gains, partial_gains);
    if (!small) continue;
    for (int64_t t = begin; t < end; ++t) {
      const double factor = transposed ? to_double(common) / to_double(denominator(i, t)) : 1;
      whole[size_t(t)] = to_double(numerator[size_t(t)]) * factor;
    }
    largest_divisor = greater(largest_divisor, divisor[size_t(i)] = to_double(common));
    dyadic = dyadic && (common & (common - 1)) == 0;
  }
  float_weight.assign(weight.begin(), weight.end());
  largest_unfolded = small ? largest_divisor : HUGE_VAL;
  if (!small) {
    whole.clear(), largest_divisor = HUGE_VAL;
  } else if (dyadic) {
    whole = weight, largest_divisor = 1;
    divisor.assign(divisor.size(), 1);
    exact_in_float = std::equal(weight.begin(), weight.end(), float_weight.begin());
  }
}

}  // namespace lowp
