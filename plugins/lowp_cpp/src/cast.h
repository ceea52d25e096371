// Correctly rounded conversion between element types.
#pragma once

#include "runtime/array.h"
#include "simd/kernels.h"

namespace lowp {

// Converts contiguous elements through a chain of vector steps, of which only the last rounds.
class Converter {
 public:
  Converter(Type from, Type to, Rounding rounding = kNearestEven, bool saturate = false);
  void operator()(const void* in, void* out, int64_t count) const;

 private:
  Convert steps_[3];
  int length_ = 0, in_size_, out_size_;
};

// `out` has the shape of `in` and is dense, with its axes in any order.
void cast(const Array& in, const Array& out, Rounding rounding, bool saturate, int max_threads);

}  // namespace lowp
