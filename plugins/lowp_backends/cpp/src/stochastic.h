// Casts with stochastic rounding.
#pragma once

#include "runtime/array.h"

namespace lowp {

// `out` is as for cast(). `noise` is unsigned and has the same shape. If it is null, `seed` serves.
void cast_stochastically(const Array& in, const Array& out, const Array* noise, uint64_t seed,
                         bool saturate, int max_threads);

}  // namespace lowp
