// The matrix product kernels. Multiply sums in double, rounded both down and up. Where the two ends
// give different results, the output is flagged as open, and MultiplyExactly sums it in integers.
//
// Operands are float32 or narrower, so each product is exact in double. A struct's fields are its
// kernel's arguments. take_digit divides its first argument in place, and returns the remainder.
#pragma once

#include "lowp/exact_sum.h"
#include "walk.cuh"

namespace lowp::cuda {

// A stack of matrices, with any strides.
struct Matrices {
  const char* data;  // null for an operand that is absent
  int64_t type, row_stride, column_stride;
  Walk batch;  // the sizes and strides that lead to each matrix

  LOWP_DEVICE const char* matrix(int64_t number) const { return data + batch.offset(number); }
  LOWP_DEVICE double at(const char* start, int64_t row, int64_t column) const {
    return read(type, start + row * row_stride + column * column_stride);
  }
};

struct Products {
  char* out;
  uint32_t* open;  // a bit for each undecided output, after a word that tells if there is any
  int64_t to, count, rows, columns, depth;  // the result's Type, `count` products, `depth` terms
  Matrices a, b, bias;
};

// A block makes a square tile of results, and each thread kPatch by kPatch of them. The operands
// pass through shared memory, kDepth terms at a time.
struct Multiply : Products {
  static constexpr int kSide = 16, kPatch = 4, kTile = kSide * kPatch, kDepth = 16;
  static_assert(kSide * kSide == kThreads && kDepth == kSide);

  __device__ __noinline__ void finish(int64_t index, int64_t column, Interval<double> sum) const {
    if (bias.data) sum.add_product(bias.at(bias.data, 0, column), 1);
    with_type<kFloat64, kLastFloat>(to, [&](auto tag) {
      if (write_if_decided<decltype(tag)::kType>(out, index, sum)) return;
      atomicOr(open + 1 + index / 32, 1u << index % 32), atomicOr(open, 1u);
    });
  }

  LOWP_DEVICE void run() const {
    // The extra column spreads the transposed writes to `lefts` over the banks of shared memory.
    __shared__ double lefts[kDepth][kTile + 1], rights[kDepth][kTile];
    const int x = threadIdx.x % kSide, y = threadIdx.x / kSide;
    const int64_t across = ceil_div<int64_t>(columns, kTile), down = ceil_div<int64_t>(rows, kTile);
    for (int64_t tile = blockIdx.x; tile < count * down * across; tile += gridDim.x) {
      int64_t number = tile;
      const int64_t left = take_digit(number, across) * kTile,
                    top = take_digit(number, down) * kTile;
      const char *first = a.matrix(number), *second = b.matrix(number);
      Interval<double> sums[kPatch][kPatch] = {};
      for (int64_t done = 0; done < depth; done += kDepth) {
#pragma unroll 1
        for (int n = 0; n < kTile; n += kSide) {
          lefts[x][n + y] =
              top + n + y < rows && done + x < depth ? a.at(first, top + n + y, done + x) : 0;
          rights[y][n + x] =
              left + n + x < columns && done + y < depth ? b.at(second, done + y, left + n + x) : 0;
        }
        __syncthreads();
        const int steps =
            top + y < rows && left + x < columns ? int(lesser<int64_t>(kDepth, depth - done)) : 0;
        for (int k = 0; k < steps; ++k) {
#pragma unroll
          for (int i = 0; i < kPatch * kPatch; ++i) {
            sums[i / kPatch][i % kPatch].add_product(lefts[k][i / kPatch * kSide + y],
                                                     rights[k][i % kPatch * kSide + x]);
          }
        }
        __syncthreads();
      }
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i) {
        const int64_t row = top + i / kPatch * kSide + y, column = left + i % kPatch * kSide + x;
        if (row < rows && column < columns)
          finish((number * rows + row) * columns + column, column, sums[i / kPatch][i % kPatch]);
      }
    }
  }
};

// Sums each open result in a long integer. An infinite or NaN term gives both ends of an interval
// the same code, so an open result has only finite terms.
struct MultiplyExactly : Products {
  LOWP_DEVICE void run() const {
    if (!open[0]) return;
    ExactSum sum;
    for (int64_t index = thread_index(); index < count * rows * columns; index += thread_count()) {
      if (!(open[1 + index / 32] >> index % 32 & 1)) continue;
      int64_t number = index;
      const int64_t column = take_digit(number, columns), row = take_digit(number, rows);
      const char *first = a.matrix(number), *second = b.matrix(number);
      for (int64_t k = 0; k < depth; ++k) sum.add(a.at(first, row, k) * b.at(second, k, column));
      if (bias.data) sum.add(bias.at(bias.data, 0, column));
      write_code(to, out, index, round_to(format_of(Type(to)), sum.total()));
      sum.clear();
    }
  }
};

}  // namespace lowp::cuda
