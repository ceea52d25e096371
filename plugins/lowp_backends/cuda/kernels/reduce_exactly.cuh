// The kernel that reduces in integers, with no rounding. It takes the outputs that reduce.cuh left
// undecided, or all if `open` is null. Integer sums do not depend on their order, so atomics are
// safe.
#pragma once

#include "lowp/exact_sum.h"
#include "reduce.cuh"

namespace lowp::cuda {

// An output takes one thread or one warp, by `lanes`. An ExactSum is a long fixed-point integer in
// limbs (words). It sums infinities and NaNs separately, in its `special`. If at most
// kSlots outputs are undecided, a long sum is cut into parts, which are added in its slot in global
// memory. The slots start as zeros. Of Reduce's fields, `from` and `to` are the formats, `open`
// lists the undecided outputs, `kept` locates an output's first term, and `reduced` its others.
struct ReduceExactly : Reduce {
  // A slot has the limbs, then a word of flags for the specials, and a count of the parts that have
  // arrived. reductions.py allocates by the same numbers.
  static constexpr int kSlots = 256, kSlotWords = 137, kSpecials = 135, kArrivals = 136;
  static constexpr int kTermsOfPart = 2048;  // the fewest that repay a part, as a rough choice
  static_assert(ExactSum::kLimbs <= kSpecials);

  LOWP_DEVICE void write(int64_t output, ExactSum& sum) const {
    const Format format = format_of(Type(to));
    const double special = reduction == kMean && terms == 0 ? not_a_number() : sum.special();
    if (special != 0) return write_code(to, out, output, code_of_special(format, special));
    Real total = sum.total();
    if (reduction == kMean) total = divide(total, uint64_t(terms));
    if (reduction == kNorm) total = square_root(total);
    write_code(to, out, output, round_to(format, total));
  }

  template <class T, class Join>
  static LOWP_DEVICE T over_warp(T value, Join join) {
    for (int distance = 1; distance < kWarp; distance *= 2) {
      value = join(value, from_lane_apart(value, distance));
    }
    return value;
  }

  // Gives each lane of the warp the sum of all. Normalising first keeps the limbs from overflowing.
  static LOWP_DEVICE void join_lanes(ExactSum& sum) {
    const auto plus = [](auto a, auto b) { return a + b; };
    const ExactSum::Span used = sum.normalise();
    const int low = over_warp(used.low, [](int a, int b) { return lesser(a, b); });
    const int high = over_warp(used.high, [](int a, int b) { return greater(a, b); });
    for (int i = low; i < high; ++i) sum.add_to_limb(i, over_warp(sum.limb(i), plus) - sum.limb(i));
    sum.add(over_warp(sum.special(), plus));
  }

  // Adds a part to its slot. True in the last part to arrive, whose `sum` is then that of all
  // parts. The fences make every part's limbs visible before its arrival is.
  static LOWP_DEVICE bool join_parts(ExactSum& sum, unsigned long long* slot, int64_t parts) {
    const ExactSum::Span used = sum.normalise();
    for (int i = used.low; i < used.high; ++i) atomicAdd(slot + i, (unsigned long long)sum.limb(i));
    // One bit for each infinity. NaN is both.
    const double special = sum.special();
    if (special != 0) atomicOr(slot + kSpecials, special > 0 ? 1ull : special < 0 ? 2ull : 3ull);
    __threadfence();
    if (int64_t(atomicAdd(slot + kArrivals, 1ull)) + 1 < parts) return false;
    __threadfence();
    const volatile unsigned long long* total = slot;
    sum.clear();
    for (int i = 0; i < ExactSum::kLimbs; ++i) {
      if (const int64_t limb = int64_t(total[i])) sum.add_to_limb(i, limb);
    }
    if (total[kSpecials] & 1) sum.add(infinity());
    if (total[kSpecials] & 2) sum.add(-infinity());
    return true;
  }

  LOWP_DEVICE void run() const {
    const int64_t count = open ? int64_t(*open_count) : outputs;
    if (count == 0) return;
    const int64_t teams = thread_count() / lanes, lane = threadIdx.x % lanes;
    const int64_t parts =
        count > kSlots ? 1 : greater<int64_t>(lesser(teams / count, terms / kTermsOfPart), 1);
    ExactSum sum;
    for (int64_t item = thread_index() / lanes; item < count * parts; item += teams) {
      const int64_t number = item / parts, output = open ? open[number] : number;
      const char* row = in + kept.offset(output);
      for (int64_t at = item % parts * lanes + lane; at < terms; at += parts * lanes) {
        const double x = read(from, row + reduced.offset(at));
        // kSumOfSquares and kNorm, the last two reductions, add the square of x.
        reduction >= kSumOfSquares ? sum.accumulate<true>(&x, 1, 1) : sum.add(x);
      }
      if (lanes > 1) join_lanes(sum);
      if (lane == 0 && (parts == 1 || join_parts(sum, slots + number * kSlotWords, parts))) {
        write(output, sum);
      }
      sum.clear();
    }
  }
};

}  // namespace lowp::cuda
