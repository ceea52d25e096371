// Implements matrix.h: copies strided matrices, whose elements have at most 4 bytes, into floats or
// doubles. The copy is plain rows, `pitch` numbers apart, or slivers: bands of columns that are a
// few vectors wide, each stored row after row for a matrix product. read_rows appends rows of zeros
// until their number is a multiple of `multiple`.
#include "layers/matrix.h"

#include <algorithm>

#include "cast.h"
#include "runtime/pool.h"

namespace lowp {
namespace {

// A type of its own, because scratch() keeps one object of each type for each thread.
template <class Number>
struct Staging : Buffer<Number> {};

}  // namespace

Matrix Matrix::of(const Array& stack, int64_t index) {
  const int last = stack.rank - 1;
  const char* start = stack.data;
  for (int d = last - 2; d >= 0; index /= stack.shape[d--])
    start += index % stack.shape[d] * stack.strides[d];
  const int64_t *shape = stack.shape + last - 1, *strides = stack.strides + last - 1;
  return {start, stack.type, shape[0], shape[1], strides[0], strides[1]};
}

template <class Number>
void read_rows(const Matrix& matrix, Number* out, int64_t pitch, int64_t multiple) {
  const Converter widen(matrix.type, sizeof(Number) == 4 ? kFloat32 : kFloat64);
  const int size = size_of(matrix.type);
  const int64_t columns = matrix.columns, stride = matrix.column_stride;
  // Every loop of the products and of attention comes through here.
  heed_signals(matrix.rows * columns);
  for (int64_t row = 0; row < matrix.rows && columns; ++row) {
    const char* const from = matrix.start + row * matrix.row_stride;
    if (stride == size) {
      // The processor does not foresee short rows that lie far apart. So the first KiB of the row
      // four ahead is fetched early, a cache line at a time. Both amounts are rough choices.
      for (int64_t at = 0; at < lesser<int64_t>(columns * size, 1024) && row + 4 < matrix.rows;
           at += 64)
        __builtin_prefetch(from + 4 * matrix.row_stride + at);
      widen(from, out + row * pitch, columns);
      continue;
    }
    // The converter needs contiguous elements, so strided ones are packed first.
    constexpr int64_t block = 256;
    alignas(64) char packed[4 * block];
    for (int64_t first = 0; first < columns; first += block) {
      const int64_t count = lesser(block, columns - first);
      copy_strided(from + first * stride, stride, packed, size, count, size);
      widen(packed, out + row * pitch + first, count);
    }
  }
  for (int64_t row = matrix.rows; row % multiple; ++row) std::fill_n(out + row * pitch, columns, 0);
}

template <class Number>
void read_slivers(const Matrix& matrix, Number* out) {
  const ProductKernels<Number>& table = product_kernels<Number>();
  const int64_t width = table.width, slivers = ceil_div(matrix.columns, width);
  const int64_t size = sliver_size<Number>(matrix.rows);
  Buffer<Number>& staging = scratch<Staging<Number>>();
  if (llabs(matrix.row_stride) < llabs(matrix.column_stride)) {
    // Columns are the nearer to contiguous, so they are read as rows and then transposed, this many
    // elements at a time. It must be a multiple of 16, the most lanes in a vector.
    constexpr int64_t pitch = 272;
    Number* const rows = staging.reserve(width * pitch);
    for (int64_t n = 0; n < slivers; ++n) {
      for (int64_t first = 0; first < matrix.rows; first += pitch) {
        const Matrix part = matrix.columns_from(n * width, width).rows_from(first, pitch);
        read_rows(part.transposed(), rows, pitch, width);
        table.transpose(rows, pitch, part.rows, out + n * size + first * width);
      }
    }
    return;
  }
  // Rows are converted a batch at a time, padded with zeros, and dealt out among the slivers.
  const int64_t pitch = slivers * width, batch = 16;
  Number* const rows = staging.reserve(batch * pitch);
  for (int64_t row = 0; row < batch; ++row)
    std::fill(rows + row * pitch + matrix.columns, rows + (row + 1) * pitch, 0);
  for (int64_t first = 0; first < matrix.rows; first += batch) {
    const Matrix part = matrix.rows_from(first, batch);
    read_rows(part, rows, pitch);
    for (int64_t row = 0; row < part.rows; ++row)
      table.spread(rows + row * pitch, slivers, out + (first + row) * width, size);
  }
}

template void read_rows(const Matrix&, float*, int64_t, int64_t);
template void read_rows(const Matrix&, double*, int64_t, int64_t);
template void read_slivers(const Matrix&, float*);
template void read_slivers(const Matrix&, double*);

}  // namespace lowp
