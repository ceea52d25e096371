// Implements layout.h: sorts a reduction's axes into kept and reduced, and chooses how to walk
// them.
#include "reduce/layout.h"

namespace lowp {
namespace {

Walk choose_walk(const Layout& layout) {
  const Axis &across = layout.kept.inner(), &along = layout.reduced.inner();
  const int64_t outputs = layout.kept.count(), terms = layout.reduced.count();
  if (across.in_stride == layout.in_size) {
    const bool adjacent = along.in_stride == across.size * layout.in_size;
    if (adjacent && across.size <= 128 && along.size * across.size >= 2048) {
      return Walk::kInterleaved;
    }
    if (across.size >= 16) return Walk::kColumns;
  }
  if (outputs < 16) return Walk::kRuns;
  const bool outputs_closer = across.in_stride != 0 && across.in_stride < along.in_stride;
  return terms < 16 || outputs_closer ? Walk::kGathered : Walk::kRuns;
}

}  // namespace

Layout::Layout(const Array& input, const Array& output, uint64_t axes)
    : in(input.data), out(output.data), in_size(size_of(input.type)) {
  for (int d = 0; d < input.rank; ++d) {
    const bool is_reduced = axes >> d & 1;
    Axis axis{input.shape[d], input.strides[d], is_reduced ? 0 : output.strides[d]};
    // The order of terms does not matter, so memory is always read forwards.
    if (axis.in_stride < 0 && axis.size > 0) {
      in += (axis.size - 1) * axis.in_stride, out += (axis.size - 1) * axis.out_stride;
      axis.in_stride = -axis.in_stride, axis.out_stride = -axis.out_stride;
    }
    (is_reduced ? reduced : kept).add(axis);
  }
  kept.arrange(&Axis::in_stride);
  reduced.arrange(&Axis::in_stride);
  walk = choose_walk(*this);
}

}  // namespace lowp
