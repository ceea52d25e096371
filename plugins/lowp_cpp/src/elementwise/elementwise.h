// The math functions and arithmetic, in formats of 32 bits or fewer.
#pragma once

#include "runtime/array.h"
#include "simd/kernels.h"

namespace lowp {

// `in` holds as many arrays as the function takes. They have the type of `out`, and broadcast to
// its shape. `out` is dense, with its axes in any order. `fast` is for float32 only.
void elementwise(Function, bool fast, const Array* in, const Array& out, int max_threads);

// out = table[in], for 8 or 16 bits. The table has an element for every bit pattern.
void look_up(const char* table, const Array& in, const Array& out, int max_threads);

// The bound of a function's fast kernel in ULPs, or 0 if it has none.
double fast_bound(Function);

}  // namespace lowp
