// The math functions that the cpp and cuda backends share. Each is a struct with these members,
// which are written once for scalars and for vector lanes:
//
//   kName           The op's name.
//   kOperands       1 or 2.
//   estimate        In double lanes, within kEstimateError of the truth, with C99's special values.
//   settle          One result in two doubles, to 80 bits or more, for finite arguments. Slow.
//   fast            In float lanes, within kFastUlp. Its multiply_add must be fused.
//   is_beyond_fast  The lanes that `fast` does not cover, and that get the exact result instead.
//
// The list that ends each header gives its functions to the cpp backend. The cuda backend must list
// its kernels before it compiles any, so each function also has a line in cuda/declarations.py.
//
// Two doubles hold about 104 bits, of which cancellation costs up to 24 (log next to 1). For each
// function of one argument, `lowp sweep` shows on every float that the other 80 decide the result.
// The exception is rsqrt, which has its proof in roots.h.
#pragma once

#include "lowp/math/activations.h"
#include "lowp/math/angles.h"
#include "lowp/math/exponentials.h"
#include "lowp/math/roots.h"

namespace lowp::math {

using Functions = Exponentials::FollowedBy<Angles>::FollowedBy<Activations>::FollowedBy<Roots>;

// The relative error of any `estimate`. No fit is worse than 2^-41.8, and no evaluation adds more
// than 2^-44.
constexpr double kEstimateError = 0x1p-41;

// One exact result, in scalars. If both ends of the estimate's interval round alike, that is the
// result. Otherwise `settle` is rounded to odd in double, so that float's is the only rounding.
template <class Function, class... Floats>
LOWP_INLINE float correctly_rounded(Floats... x) {
  const double y = Function::estimate(double(x)...);
  const float inner = float(y * (1 - kEstimateError)), outer = float(y * (1 + kEstimateError));
  return bits_of(inner) == bits_of(outer) ? inner : float(to_odd(Function::settle(x...)));
}

// One fast result, in scalars. The vector kernels are tested against this and correctly_rounded.
template <class Function, class... Floats>
LOWP_INLINE float within_bound(Floats... x) {
  return Function::is_beyond_fast(x...) ? correctly_rounded<Function>(x...) : Function::fast(x...);
}

}  // namespace lowp::math
