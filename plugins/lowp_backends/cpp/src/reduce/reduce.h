// Correctly rounded sum, mean, sum of squares and norm.
#pragma once

#include "runtime/array.h"
#include "simd/kernels.h"

namespace lowp {

// Bit d of `axes` is set if axis d is reduced. `out` has the rank of `in`, and size 1 on the
// reduced axes. `fast` allows a kernel that only promises a bound, where the format has one.
void reduce(Reduction reduction, const Array& in, const Array& out, uint64_t axes, bool fast,
            int max_threads);

}  // namespace lowp
