// The kernel for var, layer_norm, rms_norm and group_norm. A team of threads sums a row and its
// squares, and then rounds each result from an interval. `Precise` is the second launch, which sums
// in two doubles, and takes only the rows that the first left undecided.
//
// A result is decided if both ends of its interval, y - reach and y + reach, round to the same code
// (bit pattern). Number is float for 16-bit results and otherwise double, and kUnit is the relative
// error of one rounding in it. The multiples of kUnit count roundings, with some to spare.
#pragma once

#include "lowp/deviations.h"
#include "rows.cuh"

namespace lowp::cuda {

// A weight or a bias, in the row's format or in float32.
struct Parameter {
  const char* data;  // null if there is none
  int64_t is_float32;
  Walk walk;  // sizes and strides, which broadcast it over the `groups` rows of one image

  // Reads a Group, 8 elements, starting at `first`. They are all `absent` if there is no data.
  template <Type T>
  LOWP_DEVICE Group<float> read(int64_t first, int64_t end, float absent) const {
    if (!data) return {{absent, absent, absent, absent, absent, absent, absent, absent}};
    if (is_float32) return walk.read<kFloat32, kFloat32, float>(0, data, first, end);
    return walk.read<T, T, float>(0, data, first, end);
  }
};

template <Type T, bool Precise>
struct Norm : Rows {
  enum { kVariance, kCentred, kRootMeanSquare };  // kCentred is layer or group norm
  int64_t op, groups;  // successive rows take `groups` parts of a Parameter in turn
  double eps, correction;
  Parameter weight, bias;

  using Number = FirstNumber<T>;

  // The square of a float is exact in double.
  struct Moments {
    Estimate<double> elements, squares;

    LOWP_DEVICE void add(double x) {
      if (Precise) return elements.add(x), squares.add(x * x);
      elements.high += x, squares.high = fma(x, x, squares.high);
    }
    LOWP_DEVICE void add(Moments other) {
      if (Precise) return elements.add(other.elements), squares.add(other.squares);
      elements.high += other.elements.high, squares.high += other.squares.high;
    }
  };

  // Tries again, in two doubles, on one result that Number left undecided.
  __device__ __noinline__ static Decision settle(Deviations known, float x, float w, float b) {
    constexpr Format format = format_of(T);
    return known.normalised(x, w, b, format);
  }

  // Writes this thread's part of a row, from its mean and scale (1 / standard deviation). Returns
  // whether all of it is decided. `shared` is the error of the mean, which every deviation has.
  LOWP_DEVICE bool store_row(Row row, Deviations known) const {
    const Number mean = Number(known.mean.value.high), scale = Number(known.scale.high);
    const Number relative = Number(known.relative) + 8 * kUnit<Number>;
    const Number shared =
        Number(1.01 * known.mean.error) + 2 * kUnit<Number> * math::absolute(mean);
    // With a scale within 2^±40, a rough choice, no product in float overflows unseen, and those
    // that underflow lose less than `least`.
    const bool is_moderate =
        !kIsFloat<Number> || (scale > Number(0x1p-40) && scale < Number(0x1p40));
    const Number least = Number(kIsFloat<Number> ? 0x1p-64 : 0);
    int64_t image = row.number;
    const int64_t start = take_digit(image, groups) * width;  // (row.number % groups) * width
    bool is_decided = true;
    map_groups<T>(row, [&](int64_t at, Group<Word<T>>& codes) {
      const Group<float> w = weight.read<T>(start + at, start + width, 1),
                         b = bias.read<T>(start + at, start + width, 0);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const float x = decode<T, float>(codes.at[i]);
        const Number factor = scale * w.at[i], product = (x - mean) * factor, y = product + b.at[i];
        const Number reach = math::absolute(product) * relative +
                             math::absolute(factor) * (shared + least * least) +
                             math::absolute(y) * (3 * kUnit<Number>)+least;
        // Adding 0 turns -0 into +0.
        if (is_moderate && reach < Number(infinity()) &&
            decide<T>(codes.at[i], y - reach + 0, y + reach + 0))
          continue;
        if (at + i >= width) continue;
        const Decision decision = settle(known, x, w.at[i], b.at[i]);
        codes.at[i] = Word<T>(decision.code), is_decided &= decision.is_made;
      }
    });
    return is_decided;
  }

  // The lambda says whether its row is decided. `lanes` threads share a row, and one `leads`.
  LOWP_DEVICE void run() const {
    for_each_row<Precise>([&](Row row) {
      Moments sums{};
      for_each_group<T>(row, [&](int64_t, Group<Word<T>> codes) {
#pragma unroll
        for (int i = 0; i < kGroup; ++i) sums.add(decode<T>(codes.at[i]));
      });
      sums = team_sum(sums, int(lanes));
      Deviations known{double(width), eps, op != kRootMeanSquare};
      Precise ? known.refine(sums.elements, sums.squares)
              : known.estimate(sums.elements.high, sums.squares.high, sum_error());
      if (!known.is_usable) return false;
      if (op != kVariance) return store_row(row, known);
      constexpr Format format = format_of(T);
      const Twofold divisor = math::exact_sum(double(width), -correction);
      // The host takes a divisor that is not positive, or is past 2^200, a rough limit.
      if (!(divisor.high > 0 && divisor.high < 0x1p200)) return false;
      return !row.leads || store_one<T>(row, known.variance(divisor, format));
    });
  }
};

}  // namespace lowp::cuda
