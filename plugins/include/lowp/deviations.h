// Computes the results of var, layer_norm, rms_norm and group_norm one at a time, with error
// bounds, from the sums of a row's elements and of their squares. cpp and cuda share it.
// A Twofold is the sum of two doubles, a Bounded is one with a bound on its error, and a Decision
// has a result's bits and whether that bound proves them correctly rounded.
#pragma once

#include "lowp/bounded.h"

namespace lowp {

// A row's mean and spread. Set the first three members, and call `estimate` or `refine`.
struct Deviations {
  double count, eps;
  bool centres;  // Without centring, the mean counts as zero.
  bool is_refined = false;
  bool is_usable = false;  // not if an element is not finite, or if the results would be 0 / 0
  Bounded mean{0, 0};
  Bounded squares{0, 0};  // count times the sum of the squared deviations
  Twofold scale = 0;      // one over the standard deviation, with eps
  double relative = 0;    // the error of that, and of a product with it

  // The first try, in double. Each sum errs by at most `error` times the sum of its terms'
  // magnitudes, and `error` must have room for the roundings here. By Cauchy-Schwarz, the elements'
  // magnitudes sum to at most sqrt(whole). So sum * sum errs by 2 * error * whole, and with the
  // error of `whole` itself that makes 3.
  LOWP_INLINE void estimate(double sum, double sum_of_squares, double error) {
    const double whole = count * sum_of_squares;
    if (centres) mean = {sum / count, error * sqrt(whole) / count};
    squares = {centres ? whole - sum * sum : whole, (centres ? 3 : 1) * error * whole};
    set_scale();
  }

  // The second try, from sums in two doubles. It expands count * second - (high + low)^2 into exact
  // products, as the two may cancel.
  LOWP_INLINE void refine(const Estimate<double>& elements, const Estimate<double>& their_squares) {
    const Bounded sum = centres ? bounded(elements) : Bounded{0, 0},
                  second = bounded(their_squares);
    const double high = sum.value.high, low = sum.value.low;
    Estimate<double> whole{0, 0, count * second.error + sum.error * (2 * fabs(high) + sum.error)};
    add_product(whole, count, second.value.high), add_product(whole, -high, high);
    add_product(whole, count, second.value.low), add_product(whole, -2 * high, low);
    add_product(whole, -low, low);
    mean = quotient(sum, count), squares = bounded(whole), is_refined = true;
    set_scale();
  }

  // The sum of the squared deviations over `divisor`, which must be positive.
  LOWP_INLINE Decision variance(Twofold divisor, Format format) const {
    return is_usable ? decide_sum(0, quotient(squares, divisor * count), format) : Decision{};
  }

  // (x - mean) * scale * weight + bias. 1.01 is a margin for the errors of second order.
  LOWP_INLINE Decision normalised(double x, double weight, double bias, Format format) const {
    const Twofold factor = scale * weight, product = (x - mean.value) * factor;
    const double error = 1.01 * mean.error * fabs(factor.high) + relative * fabs(product.high);
    return is_usable ? decide_sum(bias, {product, error}, format) : Decision{};
  }

 private:
  LOWP_INLINE void set_scale() {
    const double per_square = 1 / (count * count), square = squares.value.high * per_square + eps;
    const double guess = 1 / sqrt(square);
    // A square root halves a relative error, and 0.51 covers higher orders while that is under
    // 2^-10. 2^900 is a rough limit that keeps the arithmetic clear of overflow and underflow.
    relative = 0.51 * squares.error * per_square / square;
    is_usable = square > 0x1p-900 && square < 0x1p900 && relative < 0x1p-10;
    scale = guess;
    if (is_refined && is_usable) {
      // One Newton step for 1 / sqrt doubles the correct digits of `guess`.
      const Twofold precise = squares.value / count / count + eps;
      scale = scale + scale * (1 - precise * guess * guess) * 0.5;
    }
    // `guess` has four roundings under the root, which halves them, and two more. One is spare.
    relative += is_refined ? kTwofoldError : 5 * kUnitRoundoff;
  }
};

}  // namespace lowp
