// Interpolation as a separable weighted sum in double. Backward gathers too, by transposed taps.
// A block resamples the rows that its tile reads in width, into shared memory, and then in height.
#pragma once

#include "images.cuh"

namespace lowp::cuda {

// Output i is the sum of weight[t] * input[index[t]] over divisor[i], for t from first[i] up to
// first[i + 1]. Its indices rise.
struct Taps {
  const int64_t *first, *index;
  const double *weight, *divisor;
  // The rows that band b reads are rows[band_first[b]] and on, and tap t reads rows[slot[t]].
  const int64_t *band_first, *rows, *slot;
  // The exact weights' magnitudes and the denominators, as whole numbers of `limbs` limbs.
  const uint32_t *numerators, *denominators;
  int64_t limbs;
};

// With exact weights: sums rounded down and up, which are equal if nothing rounded.
struct Enclosed {
  double low, high;

  static LOWP_DEVICE Enclosed of(double x) { return {x, x}; }
  LOWP_DEVICE void add(double weight, Enclosed x) {
    low = __fma_rd(weight, weight < 0 ? x.high : x.low, low);
    high = __fma_ru(weight, weight < 0 ? x.low : x.high, high);
  }
  LOWP_DEVICE Enclosed enclose(double divisor, double) const {
    return divisor == 1 ? *this : Enclosed{__ddiv_rd(low, divisor), __ddiv_ru(high, divisor)};
  }
};

// With rounded weights: the sum, and the sum of magnitudes, which bounds its error.
struct Bounded {
  double sum, size;

  static LOWP_DEVICE Bounded of(double x) { return {x, fabs(x)}; }
  LOWP_DEVICE void add(double weight, Bounded x) {
    sum = fma(weight, x.sum, sum), size = fma(fabs(weight), x.size, size);
  }
  LOWP_DEVICE Enclosed enclose(double, double roundings) const {
    const double reach = size < infinity() ? size * roundings * 0x1p-52 : 0;
    return {sum - reach, sum + reach};
  }
};

struct Resampling {
  const char* in;
  char* out;
  // A bit for each undecided output, after a word that tells if there is any. Null stands for all.
  uint32_t* open;
  uint32_t* scratch;  // see ResampleExactly
  int64_t roundings;
  Images shape;
  Taps depth, height, width;
};

template <Type T, class Sum>
struct Resample : Resampling {
  static constexpr int kOwnRows = kTileRows / kWarps, kStaged = 32;

  LOWP_DEVICE Sum across(const char* row, int64_t x) const {
    Sum sum = {};
    for (int64_t t = width.first[x], end = width.first[x + 1]; t < end; ++t) {
      sum.add(width.weight[t], Sum::of(read<T>(row + width.index[t] * shape.pixel_stride)));
    }
    return sum;
  }

  // Adds one slice of the input to the sums of this thread's rows, from y on.
  LOWP_DEVICE void add_slice(const char* slice, double weight, int64_t x, int64_t band, int64_t y,
                             Sum (&sums)[kOwnRows]) const {
    __shared__ Sum staged[kStaged][kWarp];
    const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    int64_t next[kOwnRows];
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) next[r] = height.first[lesser(y + r * kWarps, shape.height)];
    const int64_t last = height.band_first[band + 1];
    for (int64_t begin = height.band_first[band]; begin < last; begin += kStaged) {
      const int64_t end = lesser(last, begin + kStaged);
      for (int64_t s = begin + warp; s < end; s += kWarps) {
        staged[s - begin][lane] = across(slice + height.rows[s] * shape.row_stride, x);
      }
      __syncthreads();
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) {
        const int64_t stop = height.first[lesser(y + r * kWarps + 1, shape.height)];
        for (int64_t& t = next[r]; t < stop && height.slot[t] < end; ++t) {
          sums[r].add(weight * height.weight[t], staged[height.slot[t] - begin][lane]);
        }
      }
      __syncthreads();
    }
  }

  LOWP_DEVICE void run() const {
    shape.for_each_tile([&](Images::Column at, bool exists, int64_t z, int64_t band) {
      const int64_t top = band * kTileRows + threadIdx.x / kWarp;
      Sum sums[kOwnRows] = {};
      for (int64_t t = depth.first[z]; t < depth.first[z + 1]; ++t) {
        const char* slice = in + at.source + depth.index[t] * shape.depth_stride;
        add_slice(slice, depth.weight[t], at.x, band, top, sums);
      }
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) {
        const int64_t y = top + r * kWarps;
        if (!exists || y >= shape.height) continue;
        const double divisor = depth.divisor[z] * height.divisor[y] * width.divisor[at.x];
        const Enclosed result = sums[r].enclose(divisor, double(roundings));
        const int64_t index = shape.index(at, z, y);
        if (write_if_decided<T>(out, index, result.low, result.high)) continue;
        atomicOr(open + 1 + index / 32, 1u << index % 32), atomicOr(open, 1u);
      }
    });
  }
};

}  // namespace lowp::cuda
