// The kernel for softmax, log_softmax and logsumexp. A team of threads finds a row's largest
// element (its top), sums the powers e^(x - top), and rounds each result from an interval.
// `Precise` is the second launch, which sums in two doubles, and takes only the undecided rows.
//
// A result is decided if both ends of its interval, y - reach and y + reach, round to the same code
// (bit pattern). Number is float for 16-bit results and otherwise double, and kUnit is the relative
// error of one rounding in it. The multiples of kUnit count roundings, with some to spare.
#pragma once

#include "lowp/softmax.h"
#include "rows.cuh"

namespace lowp::cuda {

template <Type T, bool Precise>
struct Softmax : Rows {
  enum { kShares, kLogarithms, kLogSumExp };  // softmax, log_softmax and logsumexp
  int64_t op;
  const double* powers;  // e^x for each 16-bit code, and no less than e^-680 for a finite one

  using Number = FirstNumber<T>;
  // An element more than kDeepest below the top gets kLeastPower, about e^-600. Such a power is
  // negligible, but may break a tie, so it must not underflow to zero. kPreciseError is a generous
  // bound on the relative error of the powers and their sum in two doubles (Twofold).
  static constexpr double kDeepest = 600, kLeastPower = 0x1p-865, kPreciseError = 0x1p-70;

  // The sum of the powers below the top's, and how many elements equal the top. Those give exactly
  // 1 each, and are kept apart so that they do not swamp the rest.
  struct Powers {
    double high, low, tops;

    LOWP_DEVICE void add(Powers other) {
      const Twofold sum =
          Precise ? Twofold(high, low) + Twofold(other.high, other.low) : high + other.high;
      high = sum.high, low = sum.low;
      tops += other.tops;
    }
  };

  __device__ __noinline__ static Twofold power(double x, double top) {
    const Twofold shifted = math::exact_sum(x, -top);
    if (shifted.high < -kDeepest) return kLeastPower;
    if (Precise) return math::twofold_exp(shifted.high) * math::exact_sum(1, shifted.low);
    const double rounded = exp(shifted.high);
    return fma(rounded, shifted.low, rounded);
  }

  // Gives every thread of the team the row's top, the sum of its powers, and that sum's logarithm.
  LOWP_DEVICE PowerSum add_powers(Row row, float top) const {
    // The table has e^x with no shift. With a top within 300 of zero, its sums cannot overflow, and
    // an entry that was raised to e^-680 is negligible.
    const bool has_table = !Precise && size_of(T) == 2 && fabsf(top) <= 300;
    Powers sum{};
    int tops = 0;
    for_each_code<T>(row, [&](Word<T> code) {
      const float x = decode<T, float>(code);
      if (x == top) {
        ++tops;
      } else if (has_table) {
        sum.high += powers[code];
      } else if (x > -float(infinity())) {
        const Twofold term = power(x, top);
        sum.add({term.high, term.low, 0});
      }
    });
    sum.tops = tops;
    sum = team_sum(sum, int(lanes));
    // The `rest` is the whole sum less one top's 1, which log1p needs apart. An empty row counts as
    // one top. Only log_softmax and logsumexp ask for that logarithm.
    sum.tops = greater(sum.tops, 1.0);
    PowerSum result;
    result.top = top;
    if (Precise) {
      result.set_precise_rest(Twofold(sum.high, sum.low) + (sum.tops - 1), kPreciseError,
                              op != kShares);
    } else {
      if (has_table && sum.high > 0) sum.high = greater(sum.high * exp(-result.top), kLeastPower);
      result.set_rest(sum.high + (sum.tops - 1), relative_error());
    }
    return result;
  }

  LOWP_DEVICE double relative_error() const {
    return Precise ? kPreciseError : sum_error() + 2 * kLibraryError;
  }

  // Rounds one result in two doubles: a logsumexp, or a result that Number left undecided.
  __device__ __noinline__ Decision settle(PowerSum sum, float x) const {
    constexpr Format format = format_of(T);
    if (op == kLogSumExp) return sum.log_sum(format);
    if (op == kLogarithms) return sum.log_share(x, format);
    return sum.share(x, Precise, 2 * relative_error(), format);
  }

  // Writes this thread's part of a row, and returns whether all of it is decided. The tiny powers
  // of two in the reach cover what underflow loses.
  LOWP_DEVICE bool store_row(Row row, PowerSum sum) const {
    const Number top = Number(sum.top), inverse = Number(1 / sum.total.high),
                 logarithm = Number(sum.logarithm.value.high);
    const Number relative = Number(2 * relative_error()) + 8 * kUnit<Number>;
    const Number absolute =
        Number(sum.logarithm.error) + Number(kIsFloat<Number> ? 0x1p-140 : 0x1p-1000);
    bool is_decided = true;
    map_groups<T>(row, [&](int64_t at, Group<Word<T>>& codes) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const float x = decode<T, float>(codes.at[i]);
        const Number shifted = x - top;
        // This y is log_softmax, which is never positive, so subtracting it widens the reach.
        Number y = shifted - logarithm, reach = absolute - 4 * kUnit<Number> * y;
        if (op == kShares) {
          // The rounding of the shift is an absolute error in the exponent. Below -87, e^x is
          // nearly subnormal in float, so `settle` takes it. Below -110 it rounds to 0 even in
          // float32.
          if constexpr (kIsFloat<Number>)
            y = math::Exp::fast(greater(shifted, -87.0f)) * inverse;
          else
            y = exp(shifted) * inverse;
          reach =
              y * (relative - 2 * kUnit<Number> * shifted) + Number(0x1p-148) * kIsFloat<Number>;
          if (shifted < -110) y = reach = 0;
        } else if (x == -float(infinity())) {
          reach = 0;
        }
        const bool is_in_range =
            op != kShares || !kIsFloat<Number> || shifted >= -87 || shifted < -110;
        // The last test is false for NaN, whose two ends would otherwise round alike.
        if (is_in_range && decide<T>(codes.at[i], y - reach, y + reach) && y + reach == y + reach)
          continue;
        if (at + i >= width) continue;
        const Decision decision = settle(sum, x);
        codes.at[i] = Word<T>(decision.code), is_decided &= decision.is_made;
      }
    });
    return is_decided;
  }

  LOWP_DEVICE void run() const {
    for_each_row<Precise>([&](Row row) {
      Largest<float> top{-float(infinity())};
      for_each_code<T>(row, [&](Word<T> code) { top.add({decode<T, float>(code)}); });
      top = team_sum(top, int(lanes));
      // Returning false leaves a row undecided, and so in the end to the host, as when its top is
      // not finite. Its team still sums, over no terms, so as to meet the block's barriers.
      const bool is_finite = fabsf(top.value) < float(infinity());
      if (!is_finite) row.end = 0, top.value = 0;
      const PowerSum sum = add_powers(row, top.value);
      if (!is_finite) return false;
      return op == kLogSumExp ? !row.leads || store_one<T>(row, settle(sum, 0))
                              : store_row(row, sum);
    });
  }
};

}  // namespace lowp::cuda
