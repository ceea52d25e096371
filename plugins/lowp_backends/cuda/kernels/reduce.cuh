// The kernels for sum, mean, sum_of_squares and norm, of floats of 32 bits or fewer. Each sum is
// rounded both down and up: a few terms at a time as a Number, and those sums in double. Where the
// two ends give different results, the output is listed as open, for reduce_exactly.cuh.
//
// Number is float if the input and the result have 16 bits or fewer, as double is slow on many
// GPUs. A team of `lanes` threads shares a sum, and a thread loads a group of kGroup elements at
// once. To fill the GPU, an output's terms may be dealt into `splits` parts, which JoinSplits adds
// up.
#pragma once

#include "teams.cuh"
#include "walk.cuh"

namespace lowp::cuda {

using Sum = Interval<double>;

// The arguments of every reduction kernel. `from` and `to` are the input's and the result's Types.
struct Reduce {
  const char* in;
  char* out;
  Sum* partials;  // [split][output], if there are several splits
  // How many outputs are undecided, and which. Their order varies, but no result depends on it.
  unsigned long long* open_count;
  int64_t* open;
  unsigned long long* slots;  // scratch space for the exact sums of reduce_exactly.cuh
  int64_t lanes, reduction, from, to, outputs, terms, splits;
  Walk kept, reduced;  // sizes and strides: to an output's first term, and from there to the others

  template <Type T, class Number>
  LOWP_DEVICE void add_term(Interval<Number>& sum, Word<T> code) const {
    const Number x = decode<T, Number>(code);
    // The last two Reductions, kSumOfSquares and kNorm, add squares.
    sum.add_product(x, reduction >= kSumOfSquares ? x : 1);
  }

  __device__ __noinline__ void finish(int64_t output, Sum sum) const {
    if (reduction == kMean)
      sum = {__ddiv_rd(sum.low, double(terms)), __ddiv_ru(sum.high, double(terms))};
    if (reduction == kNorm) sum = {__dsqrt_rd(sum.low), __dsqrt_ru(sum.high)};
    with_type<kFloat64, kLastFloat>(to, [&](auto tag) {
      if (write_if_decided<decltype(tag)::kType>(out, output, sum)) return;
      open[atomicAdd(open_count, 1ull)] = output;
    });
  }

  LOWP_DEVICE void deliver(int64_t output, int64_t split, Sum sum) const {
    if (splits == 1) return finish(output, sum);
    partials[split * outputs + output] = sum;
  }

  // Calls sum_of(item, lane) in each thread of a team, and take(item, their total) in the first.
  template <class Part, class Take>
  LOWP_DEVICE void sum_in_teams(int64_t items, Part sum_of, Take take) const {
    in_teams(items, int(lanes), [&](int64_t item, int lane, bool exists) {
      const Sum total = team_sum(exists ? sum_of(item, lane) : Sum{}, int(lanes));
      if (exists && lane == 0) take(item, total);
    });
  }
};

// For terms that lie side by side: a team reads along them.
template <class Number>
struct ReduceRows : Reduce {
  LOWP_DEVICE void run() const {
    const auto sum_of = [&](int64_t output, int lane) {
      // `output` comes as output * splits + split. take_digit divides it, and gives the remainder.
      const int64_t split = take_digit(output, splits), step = splits * lanes * kGroup;
      const char* row = in + kept.offset(output);
      Sum sum = {};
      with_type<kFloat32, kLastFloat>(from, [&](auto tag) {
        constexpr Type T = decltype(tag)::kType;
        const auto visit = [&](int64_t, Group<Word<T>> group) {
          Interval<Number> few = {};
#pragma unroll
          for (int i = 0; i < kGroup; ++i) add_term<T>(few, group.at[i]);
          sum.add(few);
        };
        reduced.for_each_group<Word<T>>(row, (split * lanes + lane) * kGroup, terms, step, visit);
      });
      return sum;
    };
    sum_in_teams(outputs * splits, sum_of, [&](int64_t output, Sum sum) {
      const int64_t split = take_digit(output, splits);
      deliver(output, split, sum);
    });
  }
};

// For outputs that lie side by side: each thread sums a group of them.
template <class Number>
struct ReduceColumns : Reduce {
  // Adds the terms at, at + splits and so on to the sums of the outputs from `first`. Where those
  // are dense, kAhead loads are issued together, to keep the memory busy.
  template <Type T>
  LOWP_DEVICE void add_rows(int64_t first, int64_t at, Sum (&sums)[kGroup]) const {
    if (kept.mode == Walk::kDense && first + kGroup <= outputs && reduced.rank == 1) {
      const char* column = in + kept.offset(first);
      for (; at + (kAhead - 1) * splits < terms; at += kAhead * splits) {
        Group<Word<T>> rows[kAhead];
        load_ahead<Word<T>>(column + at * reduced.stride[0], splits * reduced.stride[0],
                            [&](int n, Group<Word<T>> group) { rows[n] = group; });
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          Interval<Number> few = {};
#pragma unroll
          for (int n = 0; n < kAhead; ++n) add_term<T>(few, rows[n].at[i]);
          sums[i].add(few);
        }
      }
    }
    for (; at < terms; at += splits) {
      const Group<Word<T>> row = kept.load<Word<T>>(in + reduced.offset(at), first, outputs);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) add_term<T>(sums[i], row.at[i]);
    }
  }

  LOWP_DEVICE void run() const {
    const int64_t groups = ceil_div<int64_t>(outputs, kGroup);
    for (int64_t item = thread_index(); item < groups * splits; item += thread_count()) {
      int64_t split = item;
      const int64_t first = take_digit(split, groups) * kGroup;
      Sum sums[kGroup] = {};
      with_type<kFloat32, kLastFloat>(
          from, [&](auto tag) { add_rows<decltype(tag)::kType>(first, split, sums); });
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (first + i < outputs) deliver(first + i, split, sums[i]);
      }
    }
  }
};

// Adds up the partial sums of each output, where its terms were split among several teams.
struct JoinSplits : Reduce {
  LOWP_DEVICE void run() const {
    const auto sum_of = [&](int64_t output, int lane) {
      Sum sum = {};
      for (int64_t split = lane; split < splits; split += lanes) {
        sum.add(partials[split * outputs + output]);
      }
      return sum;
    };
    sum_in_teams(outputs, sum_of, [&](int64_t output, Sum sum) { finish(output, sum); });
  }
};

}  // namespace lowp::cuda
