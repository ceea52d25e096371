// Computes the results of softmax, log_softmax and logsumexp one at a time, with error bounds, from
// the sum of a row's powers e^(x - top). cpp and cuda share it.
//
// A Twofold is two doubles, `high` and `low`, and a Bounded is a Twofold with an absolute error.
// decide_sum(base, term, format) rounds their sum, and its Decision says if the error allowed that.
// kLibraryError and kTwofoldError bound the relative errors of libm and of Twofold arithmetic.
#pragma once

#include "lowp/bounded.h"
#include "lowp/math/exponentials.h"

namespace lowp {

// `top` is the row's largest element, `total` the sum of its powers, and `logarithm` log(total).
struct PowerSum {
  double top = 0;
  Twofold total = 0;
  Bounded logarithm{0, 0};

  // Sets the total and its logarithm from `rest`, the sum without the largest power, which is 1. So
  // a logarithm near zero keeps its digits. `relative` bounds the error of `rest`.
  LOWP_INLINE void set_rest(double rest, double relative) {
    const double value = log1p(rest);
    total = 1 + rest;
    logarithm = {value, relative * rest / (1 + rest) + kLibraryError * value};
  }

  // As set_rest, in two doubles. Log1p::settle is log1p in a Twofold, and rest.low enters by the
  // derivative. Doubling `relative` covers the error of those steps.
  LOWP_INLINE void set_precise_rest(Twofold rest, double relative, bool needs_logarithm) {
    total = rest + 1;
    if (!needs_logarithm) return;
    const Twofold value = math::Log1p::settle(rest.high) + rest.low / total.high;
    logarithm = {value, 2 * relative * rest.high / total.high};
  }

  // The row's logsumexp.
  LOWP_INLINE Decision log_sum(Format format) const { return decide_sum(top, logarithm, format); }

  // The log_softmax of an element x. A logarithm with no error is zero, and subtracts exactly.
  LOWP_INLINE Decision log_share(double x, Format format) const {
    const Twofold shifted = math::exact_sum(x, -top);
    const double error =
        logarithm.error + (logarithm.error != 0 ? kTwofoldError * fabs(shifted.low) : 0);
    return decide_sum(shifted.high, {shifted.low - logarithm.value, error}, format);
  }

  // The softmax of an element x. It must be at most 700 below the top, so that its power is a
  // normal double. `relative` bounds the result's error. e^shifted.low is taken as 1 + shifted.low.
  LOWP_INLINE Decision share(double x, bool is_precise, double relative, Format format) const {
    const Twofold shifted = math::exact_sum(x, -top);
    const Twofold power = is_precise ? math::twofold_exp(shifted.high) : exp(shifted.high);
    const Twofold value = power * math::exact_sum(1, shifted.low) / total;
    return decide_sum(0, {value, relative * value.high}, format);
  }
};

}  // namespace lowp
