// Declares the inner loops of the backward passes. Each gives the bits of its op's steps, which are
// in lowp_kernels/ops/*/backward.py: it does the same operations on doubles, and rounds each sum
// correctly, so that the order of the terms does not matter.
#pragma once

#include "simd/kernels.h"

namespace lowp {

// The elements of x that one call takes, those of the result's gradient, and where the gradient of
// x goes: `runs` contiguous runs of `length` elements each, whose starts are `pitch` apart.
struct Portion {
  const char *x, *grad;
  char* out;
  int64_t runs, length, pitch;
  // If true, the elements at one place in every run make a row, and a run is at most one step.
  // Otherwise all the elements make one row.
  bool is_across;
};

struct SoftmaxPortion : Portion {
  bool is_log;
  // The softmax of x in float32, laid out as x is. If it is null, x has 16 bits, `powers` has e^x
  // for each bit pattern, and `scratch` has room for every run in whole steps.
  const char* shares;
  const double* powers;
  double* scratch;
};

struct NormPortion : Portion {
  bool centres;
  double eps;
  bool weighs_runs;  // whether there is one weight for each run, and not one for each element
  const float* weights;
  // These gain the terms of the weights' gradients, and their magnitudes. There is one for each
  // element, in whole steps, or else there are kLongestStep for each run.
  double *sums, *sizes;
};

// An element x of a row is normalised as (x - mean) * scale.
struct RowScale {
  double mean, scale;
};

struct GradientKernels {
  int64_t step;  // the elements that a loop takes at once
  // For a 16-bit x, whose slope for each bit pattern is in the table.
  void (*activation[kLayerTypes])(const Portion&, const double* slopes);
  // Returns a bit for each row whose shares it could not round. Those results are wrong.
  uint32_t (*softmax[kLayerTypes])(const SoftmaxPortion&);
  RowScale (*norm[kLayerTypes])(const NormPortion&);
};

// Those of the chosen instruction set.
const GradientKernels& gradient_kernels();

// The slow way to a sum or a mean that the vector loops could not round. They write the terms to
// spare_terms(), as a matrix, and reduce_columns() gives the result of each column.
double* spare_terms(int64_t count);
void reduce_columns(Reduction, const double* terms, int64_t rows, int64_t columns, void* out,
                    Type = kFloat64);

}  // namespace lowp
