// Reductions of floats of 32 bits or fewer, as intervals: one sum is rounded down, and one up.
// They are equal if nothing rounded, so ties are decided too. reduce_exactly.cuh takes the rest.
#pragma once

#include "walk.cuh"

namespace lowp::cuda {

struct Interval {
  double low, high;

  LOWP_DEVICE void add(Interval other) {
    low = __dadd_rd(low, other.low), high = __dadd_ru(high, other.high);
  }
};

// The sum over each team of `lanes` neighbouring threads, a power of two. The whole block calls it.
LOWP_DEVICE Interval team_sum(Interval sum, int lanes) {
  for (int distance = 1; distance < lesser(lanes, kWarp); distance *= 2) {
    sum.add({from_lane_apart(sum.low, distance), from_lane_apart(sum.high, distance)});
  }
  if (lanes <= kWarp) return sum;
  __shared__ Interval of_warp[kThreads / kWarp];
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = sum;
  __syncthreads();
  const int first = int(threadIdx.x) / lanes * (lanes / kWarp);
  sum = of_warp[first];
  for (int warp = 1; warp < lanes / kWarp; ++warp) sum.add(of_warp[first + warp]);
  __syncthreads();
  return sum;
}

struct Reduce {
  const char* in;
  char* out;
  Interval* partials;  // [split][output], if there are several splits
  // How many outputs are undecided, and which. Their order varies, but no result depends on it.
  unsigned long long* open_count;
  int64_t* open;
  unsigned long long* slots;  // see ReduceExactly
  int64_t lanes, reduction, from, to, outputs, terms, splits;
  Walk kept, reduced;

  // The square of a float is exact in double.
  LOWP_DEVICE Interval term(double x) const {
    if (reduction >= kSumOfSquares) x *= x;
    return {x, x};
  }

  __device__ __noinline__ void finish(int64_t output, Interval sum) const {
    if (reduction == kMean)
      sum = {__ddiv_rd(sum.low, double(terms)), __ddiv_ru(sum.high, double(terms))};
    if (reduction == kNorm) sum = {__dsqrt_rd(sum.low), __dsqrt_ru(sum.high)};
    with_type<kFloat64, kLastFloat>(to, [&](auto tag) {
      if (write_if_decided<decltype(tag)::kType>(out, output, sum.low, sum.high)) return;
      open[atomicAdd(open_count, 1ull)] = output;
    });
  }

  LOWP_DEVICE void deliver(int64_t output, int64_t split, Interval sum) const {
    if (splits == 1) return finish(output, sum);
    partials[split * outputs + output] = sum;
  }

  // Calls sum_of(item, lane) in each thread of a team, and take(item, their total) in the first.
  template <class Sum, class Take>
  LOWP_DEVICE void in_teams(int64_t items, Sum sum_of, Take take) const {
    const int width = int(lanes), teams = kThreads / width, lane = int(threadIdx.x) % width;
    for (int64_t first = int64_t(blockIdx.x) * teams; first < items;
         first += int64_t(gridDim.x) * teams) {
      const int64_t item = first + int(threadIdx.x) / width;
      const Interval total = team_sum(item < items ? sum_of(item, lane) : Interval{}, width);
      if (item < items && lane == 0) take(item, total);
    }
  }
};

// For terms that lie side by side: a team reads along them.
struct ReduceRows : Reduce {
  LOWP_DEVICE void run() const {
    const auto sum_of = [&](int64_t output, int lane) {
      const int64_t split = take_digit(output, splits), step = splits * lanes * kGroup;
      const char* row = in + kept.offset(output);
      Interval sum = {};
      with_type<kFloat32, kLastFloat>(from, [&](auto tag) {
        constexpr Type T = decltype(tag)::kType;
        const auto visit = [&](int64_t, Group<Word<T>> group) {
#pragma unroll
          for (int i = 0; i < kGroup; ++i) sum.add(term(decode<T>(group.at[i])));
        };
        reduced.for_each_group<Word<T>>(row, (split * lanes + lane) * kGroup, terms, step, visit);
      });
      return sum;
    };
    in_teams(outputs * splits, sum_of, [&](int64_t output, Interval sum) {
      const int64_t split = take_digit(output, splits);
      deliver(output, split, sum);
    });
  }
};

// For outputs that lie side by side: each thread sums a group of them.
struct ReduceColumns : Reduce {
  template <Type T>
  LOWP_DEVICE void add_rows(int64_t first, int64_t at, Interval (&sums)[kGroup]) const {
    const auto add = [&](int, Group<Word<T>> group) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sums[i].add(term(decode<T>(group.at[i])));
    };
    if (kept.mode == Walk::kDense && first + kGroup <= outputs && reduced.rank == 1) {
      const char* column = in + kept.offset(first);
      for (; at + (kAhead - 1) * splits < terms; at += kAhead * splits) {
        load_ahead<Word<T>>(column + at * reduced.stride[0], splits * reduced.stride[0], add);
      }
    }
    for (; at < terms; at += splits)
      add(0, kept.load<Word<T>>(in + reduced.offset(at), first, outputs));
  }

  LOWP_DEVICE void run() const {
    const int64_t groups = ceil_div<int64_t>(outputs, kGroup);
    for (int64_t item = thread_index(); item < groups * splits; item += thread_count()) {
      int64_t split = item;
      const int64_t first = take_digit(split, groups) * kGroup;
      Interval sums[kGroup] = {};
      with_type<kFloat32, kLastFloat>(
          from, [&](auto tag) { add_rows<decltype(tag)::kType>(first, split, sums); });
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (first + i < outputs) deliver(first + i, split, sums[i]);
      }
    }
  }
};

struct JoinSplits : Reduce {
  LOWP_DEVICE void run() const {
    const auto sum_of = [&](int64_t output, int lane) {
      Interval sum = {};
      for (int64_t split = lane; split < splits; split += lanes) {
        sum.add(partials[split * outputs + output]);
      }
      return sum;
    };
    in_teams(outputs, sum_of, [&](int64_t output, Interval sum) { finish(output, sum); });
  }
};

}  // namespace lowp::cuda
