// Softmax, the norms, matrix products and attention.
//
// Each result is tried in vector lanes with an error bound, and then in two doubles. A function
// returns its open rows, which it could not round and leaves to Python: a few ties, and those with
// odd options such as an infinite weight. `fast` picks the kernel that promises a bound, and not
// the exact one.
#pragma once

#include <vector>

#include "runtime/array.h"
#include "simd/layer_kernels.h"

namespace lowp {

using OpenRows = std::vector<int64_t>;

// A contiguous matrix that is not empty, and where its results go.
struct Rows {
  const char* in;
  char* out;
  Type type;
  int64_t count, width;
};

OpenRows softmax(Softmax, const Rows&, bool fast, int max_threads);

// The same along the middle axis of a result whose shape is (blocks, width, run), with a width of
// at most kWidestPanel. The input has that shape too if `is_across`, and else (blocks, run, width).
OpenRows softmax_across(Softmax, const Rows&, int64_t run, bool is_across, int max_threads);

// Divides each row's squared deviations by width - correction.
OpenRows variance(const Rows&, double correction, int max_threads);

// The weights and the biases are contiguous, or null. `centres` subtracts the mean, as layer norm
// does and RMS norm does not.
struct Norm {
  const Array *weights, *biases;
  double eps;
  bool centres, fast;
};
OpenRows normalise_rows(const Rows&, const Norm&, int max_threads);

// Group norm. Each of the Rows is an image, but an open row is numbered image * groups + group.
OpenRows normalise_groups(const Rows&, int64_t channels, int64_t groups, bool channels_last,
                          const Norm&, int max_threads);

// out = a @ b + biases, which is one row or null. The operands have the same batch axes as `out`,
// which is contiguous and not empty.
void multiply(const Array& a, const Array& b, const Array* biases, const Array& out, bool fast,
              int max_threads);

// The arrays are as for multiply(), with at least one key. A mask of booleans has the type uint8.
struct Attention {
  const Array &query, &key, &value, *mask, &out;
  bool is_causal;
  double scale;
};
OpenRows attend(const Attention&, bool fast, int max_threads);

}  // namespace lowp
