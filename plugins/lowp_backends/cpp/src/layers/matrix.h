// Views of strided matrices, and their copies in the layouts that the product kernels read: plain
// rows, or slivers. A sliver is a band of columns, a few vectors wide, stored row after row.
#pragma once

#include "runtime/array.h"
#include "runtime/isa.h"

namespace lowp {

struct Matrix {
  const char* start;
  Type type;
  int64_t rows, columns, row_stride, column_stride;  // The strides are in bytes.

  // Matrix number `index`, in C order, of an array whose last two axes are the matrices'.
  static Matrix of(const Array& stack, int64_t index);

  Matrix transposed() const { return {start, type, columns, rows, column_stride, row_stride}; }
  // Up to `count` rows, from row `first` on.
  Matrix rows_from(int64_t first, int64_t count) const {
    const int64_t height = lesser(count, rows - first);
    return {start + first * row_stride, type, height, columns, row_stride, column_stride};
  }
  Matrix columns_from(int64_t first, int64_t count) const {
    return transposed().rows_from(first, count).transposed();
  }
};

inline int64_t matrices_in(const Array& stack) {
  int64_t count = 1;
  for (int d = 0; d + 2 < stack.rank; ++d) count *= stack.shape[d];
  return count;
}

template <class Number>
const ProductKernels<Number>& product_kernels() {
  if constexpr (sizeof(Number) == 4) {
    return kernels().layers.in_float;
  } else {
    return kernels().layers.in_double;
  }
}

// Copies the rows as float or double, `pitch` numbers apart. Then adds rows of zeros, until the
// number of rows is a multiple of `multiple`.
template <class Number>
void read_rows(const Matrix&, Number* out, int64_t pitch, int64_t multiple = 1);

// How many numbers a sliver of `depth` rows needs. Transposing writes as many rows at once as a
// vector has lanes, which is up to 16.
template <class Number>
int64_t sliver_size(int64_t depth) {
  return round_up<int64_t>(depth, 16) * product_kernels<Number>().width;
}

// Copies the matrix as slivers. The last is filled up with columns of zeros.
template <class Number>
void read_slivers(const Matrix&, Number* out);

}  // namespace lowp
