// What an interpolation's weights allow, and how far each stage's sums can be from the truth.
#pragma once

#include "resample/grid.h"

namespace lowp {

struct Bounds {
  explicit Bounds(const Grid& grid);

  bool exact_in_float;                 // floats hold the weights
  bool bounds_float, sizes_float;      // whether float_error and float_relative_error apply
  double float_error;                  // of a sum in float, relative to the largest input
  double float_relative_error;         // the same, relative to the terms' magnitudes
  double relative_error;               // that again, for a sum in double
  double gain;                         // the largest sum of an output's absolute weights
  double divisor, divisor_limit;       // the largest that there is, and the largest that is exact
  bool whole_terms_fit, expects_ties;  // for refining with whole weights
};

}  // namespace lowp
