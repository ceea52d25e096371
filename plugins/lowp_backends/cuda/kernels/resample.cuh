// The interpolation kernel, forward and backward. Each output is a weighted sum of inputs, with one
// list of weights (taps) for each axis. A block sums the rows of its tile along the width, into
// shared memory, and then down the height. resample_exactly.cuh takes the undecided outputs.
//
// An output is decided if both ends of its error interval round alike. A band is the kTileRows
// output rows of a tile, which has a column for each lane of a warp. A plane is one channel of one
// image, and a slice is a plane at one depth. The kernel's Sum is Enclosed if its Number (float or
// double) holds the weights exactly, and otherwise WithSize.
#pragma once

#include "images.cuh"

namespace lowp::cuda {

// Output i is the sum of weight[t] * input[index[t]] over divisor[i], for t from first[i] up to
// first[i + 1]. The indices of one output rise.
struct Taps {
  const int64_t *first, *index;
  const double *weight, *divisor;
  const float *float_weight, *float_divisor;
  // The rows that band b reads are rows[band_first[b]] and on, and tap t reads rows[slot[t]].
  const int64_t *band_first, *rows, *slot;
  // The exact weights' magnitudes and the denominators, as whole numbers of `limbs` 32-bit words.
  const uint32_t *numerators, *denominators;
  int64_t limbs;

  template <class Number>
  LOWP_DEVICE Number weight_at(int64_t t) const {
    return kIsFloat<Number> ? float_weight[t] : Number(weight[t]);
  }
  template <class Number>
  LOWP_DEVICE Number divisor_at(int64_t i) const {
    return kIsFloat<Number> ? float_divisor[i] : Number(divisor[i]);
  }
};

// A weighted sum with exact weights, rounded down and rounded up.
template <class Float>
struct Enclosed {
  using Number = Float;
  Number low, high;

  static LOWP_DEVICE Enclosed of(Number x) { return {x, x}; }
  LOWP_DEVICE void add(Number weight, Enclosed x) {
    low = fma_down(weight, weight < 0 ? x.high : x.low, low);
    high = fma_up(weight, weight < 0 ? x.low : x.high, high);
  }
  LOWP_DEVICE Interval<Number> enclose(Number divisor, int64_t) const {
    if (divisor == 1) return {low, high};
    return {divide_down(low, divisor), divide_up(high, divisor)};
  }
};

// A weighted sum with rounded weights, and the sum of magnitudes, which bounds its error.
template <class Float>
struct WithSize {
  using Number = Float;
  Number sum, size;

  static LOWP_DEVICE WithSize of(Number x) { return {x, math::absolute(x)}; }
  LOWP_DEVICE void add(Number weight, WithSize x) {
    sum = math::multiply_add(weight, x.sum, sum),
    size = fma_up(math::absolute(weight), x.size, size);
  }
  // The weights are already divided, so the divisor goes unused. Each rounding is counted at twice
  // its cost. Sums underflow or overflow only in float, where `least` covers what underflow loses.
  // Only a sum of zeros has the size 0, and it is exact. In double, a size that is not finite comes
  // from an infinite or NaN input, so the sum is the answer. kUnit is the unit roundoff.
  LOWP_DEVICE Interval<Number> enclose(Number, int64_t roundings) const {
    const Number infinite = Number(infinity());
    if (!(size < infinite))
      return kIsFloat<Number> ? Interval<Number>{-infinite, infinite} : Interval<Number>{sum, sum};
    const Number least = kIsFloat<Number> && size > 0 ? Number(0x1p-100) : 0;
    const Number reach = (size + least) * (Number(int(roundings)) * 2 * kUnit<Number>);
    return {sum - reach, sum + reach};
  }
};

struct Resampling {
  const char* in;
  char* out;
  // A bit for each undecided output, after a word that tells if there is any. Null stands for all.
  uint32_t* open;
  uint32_t* scratch;  // see ResampleExactly
  // The most roundings that reach one output, and whether a double holds the weights exactly.
  int64_t roundings, has_exact_weights;
  int64_t skips_float;  // set if the weights allow no error bound in float
  Images shape;
  Taps depth, height, width;
};

template <Type T, class Sum>
struct Resample : Resampling {
  // Shared memory holds the sums along the width of kStaged input rows at a time.
  static constexpr int kThreadRows = kTileRows / kWarps, kStaged = 32;

  using Number = typename Sum::Number;

  // The weighted sum of one input row, for the output column x.
  template <class Total>
  LOWP_DEVICE Total across(const char* row, int64_t x) const {
    using N = typename Total::Number;
    Total sum = {};
    for (int64_t t = width.first[x], end = width.first[x + 1]; t < end; ++t) {
      sum.add(width.weight_at<N>(t),
              Total::of(read<T, N>(row + width.index[t] * shape.pixel_stride)));
    }
    return sum;
  }

  template <class Total>
  LOWP_DEVICE auto enclose(Total sum, int64_t z, int64_t y, int64_t x) const {
    using N = typename Total::Number;
    return sum.enclose(depth.divisor_at<N>(z) * height.divisor_at<N>(y) * width.divisor_at<N>(x),
                       roundings);
  }

  // Computes one undecided output again, in double.
  template <class Total>
  __device__ __noinline__ Interval<double> again(const char* plane, int64_t z, int64_t y,
                                                 int64_t x) const {
    Total sum = {};
    for (int64_t d = depth.first[z]; d < depth.first[z + 1]; ++d) {
      for (int64_t h = height.first[y]; h < height.first[y + 1]; ++h) {
        const char* row =
            plane + depth.index[d] * shape.depth_stride + height.index[h] * shape.row_stride;
        sum.add(depth.weight[d] * height.weight[h], across<Total>(row, x));
      }
    }
    return enclose(sum, z, y, x);
  }

  // Adds one slice of the input to the sums of this thread's rows, from y on.
  LOWP_DEVICE void add_slice(const char* slice, Number weight, int64_t x, int64_t band, int64_t y,
                             Sum (&sums)[kThreadRows]) const {
    __shared__ Sum staged[kStaged][kWarp];
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    int64_t next[kThreadRows];
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r)
      next[r] = height.first[lesser(y + r * kWarps, shape.height)];
    const int64_t last = height.band_first[band + 1];
    for (int64_t begin = height.band_first[band]; begin < last; begin += kStaged) {
      const int64_t end = lesser(last, begin + kStaged);
      for (int64_t s = begin + warp; s < end; s += kWarps) {
        staged[s - begin][lane] = across<Sum>(slice + height.rows[s] * shape.row_stride, x);
      }
      __syncthreads();
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) {
        const int64_t stop = height.first[lesser(y + r * kWarps + 1, shape.height)];
        for (int64_t& t = next[r]; t < stop && height.slot[t] < end; ++t) {
          sums[r].add(weight * height.weight_at<Number>(t), staged[height.slot[t] - begin][lane]);
        }
      }
      __syncthreads();
    }
  }

  // Writes the decided outputs. One that float leaves undecided is tried in double, and the rest
  // are marked in `open`. A thread past the last column (not `exists`) still joins the barriers.
  LOWP_DEVICE void run() const {
    shape.for_each_tile([&](Images::Column at, bool exists, int64_t z, int64_t band) {
      const int64_t top = band * kTileRows + threadIdx.x / kWarp;
      Sum sums[kThreadRows] = {};
      for (int64_t t = depth.first[z]; t < depth.first[z + 1]; ++t) {
        const char* slice = in + at.source + depth.index[t] * shape.depth_stride;
        add_slice(slice, depth.weight_at<Number>(t), at.x, band, top, sums);
      }
#pragma unroll
      for (int r = 0; r < kThreadRows; ++r) {
        const int64_t y = top + r * kWarps;
        if (!exists || y >= shape.height) continue;
        const int64_t index = shape.index(at, z, y);
        const Interval<Number> interval = enclose(sums[r], z, y, at.x);
        const bool is_usable = !kIsFloat<Number> || (!skips_float && interval.low <= interval.high);
        if (is_usable && write_if_decided<T>(out, index, interval)) continue;
        if constexpr (kIsFloat<Number>) {
          const char* plane = in + at.source;
          const auto wide = has_exact_weights ? again<Enclosed<double>>(plane, z, y, at.x)
                                              : again<WithSize<double>>(plane, z, y, at.x);
          if (write_if_decided<T>(out, index, wide)) continue;
        }
        atomicOr(open + 1 + index / 32, 1u << index % 32), atomicOr(open, 1u);
      }
    });
  }
};

}  // namespace lowp::cuda
