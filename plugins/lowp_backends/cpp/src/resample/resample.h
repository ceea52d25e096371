// Correctly rounded interpolation, its transpose, and fractional max pooling.
#pragma once

#include "resample/taps.h"

namespace lowp {

// Dense arrays of shape (planes, depth, height, width, channels). Contiguous data has one channel,
// and channels-last data one plane per image.
struct Images {
  const char* in;
  char* out;
  Type type;
  int64_t planes, channels;
};

// `axes` are depth, height and width. `backward` applies the transpose, which is the gradient.
void interpolate(const Images& images, const AxisPlan (&axes)[3], bool backward, int max_threads);
// The forward op in the two nearest modes, which needs no arithmetic.
void copy_nearest(const Images& images, const AxisPlan (&axes)[3], int max_threads);

struct PoolAxis {
  int64_t inputs, outputs, window;
  const int64_t* starts;  // each window's first input, by [plane * channels + channel][output]
};

// `indices` gets each maximum's place in its height x width map. It is laid out as `out` is, and
// may be null.
void max_pool(const Images& images, PoolAxis height, PoolAxis width, int64_t* indices,
              int max_threads);

}  // namespace lowp
