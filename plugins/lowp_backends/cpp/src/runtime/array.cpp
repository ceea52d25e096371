// Implements the Loops of array.h, which orders and fuses an array's axes for the longest runs.
#include "runtime/array.h"

#include <algorithm>
#include <cstdlib>

namespace lowp {

void Loops::add(Axis axis) {
  count_ *= axis.size;
  if (axis.size != 1) axes_[rank_++] = axis;
}

void Loops::arrange(int64_t Axis::* stride) {
  if (rank_ == 0) axes_[rank_++] = {1, 0, 0};  // a single element: size 1, and no strides
  // A broadcast axis goes outermost, where it does not break up contiguous runs: less 1, its stride
  // of zero wraps to the largest key.
  const auto key = [=](const Axis& axis) { return uint64_t(std::abs(axis.*stride)) - 1; };
  std::sort(axes_, axes_ + rank_, [=](const Axis& a, const Axis& b) { return key(a) > key(b); });
  int last = 0;
  for (int d = 1; d < rank_; ++d) {
    const Axis outer = axes_[last], axis = axes_[d];
    if (outer.in_stride == axis.size * axis.in_stride &&
        outer.out_stride == axis.size * axis.out_stride) {
      axes_[last] = {outer.size * axis.size, axis.in_stride, axis.out_stride};
    } else {
      axes_[++last] = axis;
    }
  }
  rank_ = last + 1;
}

}  // namespace lowp
