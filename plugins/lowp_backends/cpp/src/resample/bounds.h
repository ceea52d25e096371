// What an interpolation's weights allow, and how far each stage's sums can be from the truth.
#pragma once

#include "resample/grid.h"

namespace lowp {

struct Bounds {
  explicit Bounds(const Grid& grid);

  bool exact_in_float;                 // floats hold the weights
  bool bounds_float, sizes_float;      // whether each of the next two holds
  double float_error;                  // over the largest input
  double float_relative_error;         // over the sum of the terms' magnitudes
  double relative_error;               // the same in double
  double gain;                         // the largest sum of an output's absolute weights
  double divisor, divisor_limit;       // the largest that there is, and the largest that is exact
  bool whole_terms_fit, expects_ties;  // for refining with whole weights
};

}  // namespace lowp
