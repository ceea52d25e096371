// The vector loops of the backward passes, which gradient_kernels.h describes. A step is kStep
// elements of one run. No product is fused with a sum, as the steps in Python round each operation.
#include "runtime/fpenv.h"
#include "simd/chunks.h"
#include "simd/gradient_kernels.h"
#include "simd/lanes.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// `count` elements of a run, from its element `first` on. That is element `at` of the array.
struct Step {
  int64_t run, first, at, count;
};

template <class Body>
LOWP_INLINE void for_each_step(const Portion& given, Body body) {
  const int64_t runs = given.runs, length = given.length, pitch = given.pitch;
  for (int64_t run = 0; run < runs; ++run) {
    int64_t i = 0;
    for (; i + kStep <= length; i += kStep) body(Step{run, i, run * pitch + i, kStep});
    if (i < length) body(Step{run, i, run * pitch + i, length - i});
  }
}

LOWP_INLINE int64_t steps_in(const Portion& portion) {
  return portion.runs * ceil_div<int64_t>(portion.length, kStep);
}

// Gives use(bytes) for the step's elements. A partial step is padded with zeros.
template <int Size, class Use>
LOWP_INLINE DoubleLanes with_elements(const void* array, Step step, Use use) {
  const char* const from = static_cast<const char*>(array) + step.at * Size;
  if (step.count == kStep) return use(from);
  return use(Padded<kStep * Size>().fill(from, step.count * Size));
}

template <Type T>
LOWP_INLINE DoubleLanes read(const void* array, Step step) {
  return with_elements<size_of(T)>(array, step, [](const char* from) LOWP_LAMBDA {
    Doubles x = load_doubles<T, true>(from);
    return DoubleLanes(x.v[0], x.v[1], x.v[2], x.v[3]);
  });
}

template <int... I>
LOWP_INLINE F64 entries(const double* table, const char* codes, std::integer_sequence<int, I...>) {
  return F64{table[load<uint32_t>(codes + I / 2 * 4) >> I % 2 * 16 & 0xffff]...};
}

// The table's entries for the bit patterns of 16-bit elements.
LOWP_INLINE DoubleLanes look_up(const double* table, const char* x, Step step) {
  return with_elements<2>(x, step, [=](const char* codes) LOWP_LAMBDA {
    DoubleLanes found;
    four_times([&](int n) LOWP_LAMBDA {
      const std::make_integer_sequence<int, kDoubleLanes> lanes;
      found.v[n] = entries(table, codes + 2 * n * kDoubleLanes, lanes);
    });
    return found;
  });
}

// Rounds the step's results once. It also fetches the operands of the next row, or rows.
template <Type T>
LOWP_INLINE void write(const Portion& portion, Step step, DoubleLanes y) {
  constexpr int size = size_of(T);
  const int64_t ahead = portion.is_across ? 128 : lesser<int64_t>(portion.length * size, 16384);
  prefetch<kStep * size>(portion.x + step.at * size, ahead);
  prefetch<kStep * size>(portion.grad + step.at * size, ahead);
  char last[kStep * size];
  char* const to = portion.out + step.at * size;
  round_step<T>(Doubles{y.v[0], y.v[1], y.v[2], y.v[3]}, 0, step.count == kStep ? to : last);
  if (step.count < kStep) memcpy(to, last, size_t(step.count * size));
}

// Clears the lanes past the end of a partial step.
LOWP_INLINE DoubleLanes trimmed(DoubleLanes x, Step step) {
  if (step.count == kStep) return x;
  F64 lane;
  for (int i = 0; i < kDoubleLanes; ++i) lane[i] = i;
  four_times([&](int n) LOWP_LAMBDA {
    x.v[n] = lane < double(step.count - n * kDoubleLanes) ? x.v[n] : F64{};
  });
  return x;
}

LOWP_INLINE DoubleLanes doubles_at(const double* from) {
  return DoubleLanes::read(reinterpret_cast<const char*>(from));
}

LOWP_INLINE void store_doubles(double* to, DoubleLanes x) { x.write(reinterpret_cast<char*>(to)); }

// Turns the plain sum of each lane into that of the lane's row.
LOWP_INLINE DoubleLanes row_totals(const Portion& portion, DoubleLanes x) {
  return portion.is_across ? x : DoubleLanes(sum_lanes((x.v[0] + x.v[1]) + (x.v[2] + x.v[3])));
}

// Adds the lanes in a tree, and leaves the total in each. Distance counts 32-bit lanes.
template <int Distance = kLanes / 2>
LOWP_INLINE void add_across_lanes(Estimate<F64>& sum) {
  if constexpr (Distance > 1) {
    const auto other = [](F64 v) LOWP_LAMBDA { return shuffle<partner<Distance>>(v, v); };
    sum.add(Estimate<F64>{other(sum.high), other(sum.low), other(sum.error)});
    add_across_lanes<Distance / 2>(sum);
  }
}

// Rounds sum / divisor, and returns whether its error bound proves every lane right.
//
// The quotient is q + rest, where q is high / divisor, rounded. The remainder of that division is
// exact. Forming `rest` and the ends of its interval takes three roundings, which 2^-50 covers, and
// the sum's error is doubled for its own. From 2^-800 on, no underflow matters. Finite terms are
// under 2^300 and cannot overflow, so a sum that is not finite is the same in any order.
LOWP_INLINE bool round_quotient(Estimate<F64> sum, double divisor, F64& result) {
  const F64 q = sum.high / divisor, product = q * divisor;
  const F64 remainder = (sum.high - product) - product_error(q, splat<F64>(divisor), product);
  const F64 rest = (remainder + sum.low) / divisor;
  const F64 reach = sum.error * (4 / divisor) + magnitude(rest) * 0x1p-50;
  const auto is_special = sum.high - sum.high != 0;
  // An exact sum needs one addition or one division, which also decides a tie.
  const auto is_exact = (sum.error == 0) & ((sum.low == 0) | (splat<F64>(divisor) == 1));
  const auto agrees = (q + (rest - reach) == q + (rest + reach)) & (magnitude(q) > 0x1p-800);
  result = is_special ? q : is_exact ? (sum.high + sum.low) / divisor : q + rest;
  return !any(I32(~(is_special | is_exact | agrees)));
}

// Rounds each row's sum over the divisor, from the sums of the lanes. False if any is undecided.
__attribute__((noinline)) bool round_rows(Estimate<F64>* sums, bool is_across, double divisor,
                                          DoubleLanes& results) {
  if (is_across) {
    bool is_decided = true;
    for (int n = 0; n < 4; ++n) is_decided &= round_quotient(sums[n], divisor, results.v[n]);
    return is_decided;
  }
  sums[0].add(sums[1]), sums[2].add(sums[3]), sums[0].add(sums[2]);
  add_across_lanes(sums[0]);
  const bool is_decided = round_quotient(sums[0], divisor, results.v[0]);
  results = results.v[0][0];
  return is_decided;
}

// add_with_error, with half of its additions on the multiplier's ports.
LOWP_INLINE F64 add_on_all_ports(F64& sum, F64 x) {
  const F64 before = sum;
  sum = before + x;
  const F64 taken = sum - before;
  return add_aside(before - add_aside(-taken, sum), add_aside(-taken, x));
}

// The correctly rounded sum or mean of term(step) over each row, in that row's lanes.
//
// Narrow terms are exact and have few digits. Their sum mostly does not round at all, and otherwise
// often is a tie, so then the error of its low part is tracked. For other terms that error is only
// bounded: each of the `steps` additions loses at most 2^-53 of the low terms' magnitudes.
template <bool AreNarrow, class Term>
LOWP_INLINE DoubleLanes reduce_rows(Reduction reduction, const Portion& portion, Term term) {
  const int64_t count = portion.is_across ? portion.runs : portion.runs * portion.length;
  const double divisor = reduction == Reduction::kMean ? double(count) : 1;
  DoubleLanes results = 0;
  if constexpr (AreNarrow) {
    clear_inexact_flag();
    DoubleLanes sum = 0;
    for_each_step(portion, [&](Step step) LOWP_LAMBDA { sum = sum + trimmed(term(step), step); });
    results = row_totals(portion, sum);
    if (!was_rounded(&results)) return results / divisor;
  }
  // The second turn, which is rare, only keeps the terms.
  for (double* kept = nullptr;; kept = spare_terms(portion.runs * portion.length + kStep)) {
    Estimate<F64> sums[4] = {};
    for_each_step(portion, [&](Step step) LOWP_LAMBDA {
      DoubleLanes terms = trimmed(term(step), step);
      if (kept) return store_doubles(kept + step.run * portion.length + step.first, terms);
      four_times([&](int n) LOWP_LAMBDA {
        const F64 lost = add_on_all_ports(sums[n].high, terms.v[n]);
        if (AreNarrow) return sums[n].add_low(lost);
        sums[n].low = add_aside(lost, sums[n].low);
        sums[n].error = add_aside(magnitude(lost), sums[n].error);
      });
    });
    if (kept) {
      reduce_columns(reduction, kept, count, portion.is_across ? portion.length : 1, &results);
      return portion.is_across ? results : DoubleLanes(results.v[0][0]);
    }
    const double factor = AreNarrow ? 1 : double(steps_in(portion)) * kUnitRoundoff;
    Estimate<F64> lanes[4];  // A copy, so that `sums` can stay in registers.
    four_times([&](int n)
                   LOWP_LAMBDA { lanes[n] = {sums[n].high, sums[n].low, sums[n].error * factor}; });
    if (round_rows(lanes, portion.is_across, divisor, results)) return results;
  }
}

template <Type T>
void activation(const Portion& given, const double* slopes) {
  const Portion portion = given;
  for_each_step(portion, [&](Step step) LOWP_LAMBDA {
    write<T>(portion, step, read<T>(portion.grad, step) * look_up(slopes, portion.x, step));
  });
}

// Leaves the softmax of 16-bit rows in the scratch as floats, with one step for each run if they go
// across. Returns a bit for each row in which a share may be misrounded.
//
// A power is within 2^-48, and so is their sum, which also rounds at most `steps` + 5 times. With
// the three roundings after that, `error` has a factor to spare. From a sum of 2^-700 on, the share
// of a power that the table raised to e^-600 is below every float.
__attribute__((noinline)) uint32_t find_shares(const SoftmaxPortion& portion) {
  const int64_t steps = steps_in(portion);
  const double* const table = portion.powers;
  const char* const x = portion.x;
  double *const scratch = portion.scratch, *next = scratch;
  DoubleLanes sum = 0;
  for_each_step(portion, [&](Step step) LOWP_LAMBDA {
    DoubleLanes powers = trimmed(look_up(table, x, step), step);
    store_doubles(next, powers), next += kStep, sum = sum + powers;
  });
  sum = row_totals(portion, sum);
  const double error = 0x1p-47 + double(steps + 16) * kUnitRoundoff * (1 + 0x1p-20);
  DoubleLanes less = (1 - error) / sum, more = (1 + error) / sum;
  I32 differs[2] = {};
  for (int64_t i = 0; i < steps * kStep; i += kStep) {
    DoubleLanes lower = doubles_at(scratch + i) * less, upper = doubles_at(scratch + i) * more;
    for (int n = 0; n < 2; ++n) {
      const F32 shares = to_floats(lower.v[2 * n], lower.v[2 * n + 1]);
      differs[n] |= I32(shares) ^ I32(to_floats(upper.v[2 * n], upper.v[2 * n + 1]));
      store(reinterpret_cast<char*>(scratch) + 4 * (i + n * kLanes), shares);
    }
  }
  const auto open_lanes = [&](int n) {
    const auto is_extreme = [](F64 s) { return ~((s > 0x1p-700) & (s < 0x1p900)); };
    const I32 extreme =
        shuffle<even_lane>(I32(is_extreme(sum.v[2 * n])), I32(is_extreme(sum.v[2 * n + 1])));
    return lane_bits((differs[n] != 0) | extreme);
  };
  const uint32_t open = open_lanes(0) | open_lanes(1) << kLanes;
  return portion.is_across ? uint32_t(open & ((uint64_t{1} << portion.length) - 1)) : open != 0;
}

template <Type T>
uint32_t softmax(const SoftmaxPortion& given) {
  const uint32_t open = given.shares ? 0 : find_shares(given);
  const SoftmaxPortion portion = given;
  if (open && !portion.is_across) return open;
  const void* const shares = portion.shares ? portion.shares : static_cast<void*>(portion.scratch);
  const int64_t pitch = portion.shares ? portion.pitch : kStep;
  const auto share = [&](Step step) LOWP_LAMBDA {
    step.at = step.run * pitch + step.first;
    return read<kFloat32>(shares, step);
  };
  DoubleLanes total = reduce_rows<true>(Reduction::kSum, portion, [&](Step step) LOWP_LAMBDA {
    DoubleLanes grad = read<T>(portion.grad, step);
    return portion.is_log ? grad : share(step) * grad;
  });
  for_each_step(portion, [&](Step step) LOWP_LAMBDA {
    DoubleLanes grad = read<T>(portion.grad, step), p = share(step);
    write<T>(portion, step, portion.is_log ? grad - p * total : p * (grad - total));
  });
  return open;
}

template <Type T>
RowScale norm(const NormPortion& given) {
  const NormPortion portion = given;
  constexpr Reduction mean_of = Reduction::kMean;
  const auto x = [&](Step step) LOWP_LAMBDA { return read<T>(portion.x, step); };
  const auto weight = [&](Step step) LOWP_LAMBDA {
    return portion.weighs_runs ? DoubleLanes(portion.weights[step.run])
                               : read<kFloat32>(portion.weights, step);
  };
  const auto weighted = [&](Step step)
                            LOWP_LAMBDA { return read<T>(portion.grad, step) * weight(step); };
  // Subtracting +0 changes nothing, so RMS norm runs the same loops.
  const double mean = portion.centres ? reduce_rows<true>(mean_of, portion, x).v[0][0] : 0;
  const double shift = portion.centres ? reduce_rows<true>(mean_of, portion, weighted).v[0][0] : 0;
  const double variance = reduce_rows<false>(mean_of, portion, [&](Step step) LOWP_LAMBDA {
                            DoubleLanes deviation = x(step) - mean;
                            return deviation * deviation;
                          }).v[0][0];
  const double scale = 1 / __builtin_sqrt(variance + portion.eps);
  const double slope = reduce_rows<false>(mean_of, portion, [&](Step step) LOWP_LAMBDA {
                         return weighted(step) * ((x(step) - mean) * scale);
                       }).v[0][0];
  for_each_step(portion, [&](Step step) LOWP_LAMBDA {
    DoubleLanes grad = read<T>(portion.grad, step), normal = (x(step) - mean) * scale;
    write<T>(portion, step, (grad * weight(step) - normal * slope - shift) * scale);
    DoubleLanes terms = trimmed(grad * normal, step);
    const int64_t place = portion.weighs_runs ? step.run * kLongestStep : step.at;
    store_doubles(portion.sums + place, doubles_at(portion.sums + place) + terms);
    store_doubles(portion.sizes + place, doubles_at(portion.sizes + place) + math::absolute(terms));
  });
  return {mean, scale};
}

}  // namespace

void fill_gradients(GradientKernels& table) {
  table.step = kStep;
  for_each_type(LayerTypes(), [&](auto type) {
    if constexpr (size_of(type) == 2) table.activation[type] = activation<type>;
    table.softmax[type] = softmax<type>, table.norm[type] = norm<type>;
  });
}

}  // namespace lowp::LOWP_ISA
