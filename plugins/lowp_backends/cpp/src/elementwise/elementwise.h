// The math functions and arithmetic, in formats of 32 bits or fewer.
#pragma once

#include "runtime/array.h"
#include "simd/kernels.h"

namespace lowp {

// A Function numbers the math functions and then, from kSqrt on, the square root and arithmetic.
// `settle` computes one result slowly, rounded to odd in double, for an input very near a tie.
struct FunctionRecord {
  const char* name;
  int operands;
  double fast_bound = 0;  // of its fast kernel in ULPs, or 0 if it has none
  double (*settle)(float x, float second) = nullptr;  // null from kSqrt on
};

const FunctionRecord& record_of(Function);

// `in` holds as many arrays as the function takes. They have the type of `out`, and broadcast to
// its shape. `out` is dense, with its axes in any order. `fast`, for float32 only, picks the
// kernel that keeps to fast_bound, and not the exact one.
void elementwise(Function, bool fast, const Array* in, const Array& out, int max_threads);

// out = table[in], for 8 or 16 bits. The table has an element for every bit pattern.
void look_up(const char* table, const Array& in, const Array& out, int max_threads);

}  // namespace lowp
