// Chooses the power-of-two scale that a block of a microscaling (MX) format shares, from the
// block's largest magnitude. The scale's format is E8M0: code c is 2^(c - 127), and 255 is NaN.
#pragma once

#include "lowp/format.h"

namespace lowp {

// kScaleFloor puts the largest magnitude in the top binade of the elements' format, where it may
// saturate. kScaleCeil first rounds that magnitude up to a power of two, and kScaleEven to nearest
// in the elements' precision. kScaleRceil takes the smallest scale with which nothing saturates.
enum ScaleRounding : int { kScaleFloor, kScaleCeil, kScaleEven, kScaleRceil };

// Added to the bits of a block's largest magnitude, this carries into the exponent exactly when the
// rule takes the power above the floor's. That magnitude has `width` bits of fraction. In those
// bits, `digit` is an element's ULP, and `top` is the fraction of the elements' format's maximum.
LOWP_INLINE constexpr uint64_t scale_carry(Format element, ScaleRounding rule, int width) {
  const uint64_t one = uint64_t{1} << width, digit = one >> element.fraction_bits;
  const uint64_t top = element.max_code() % (uint64_t{1} << element.fraction_bits) * digit;
  return rule == kScaleCeil    ? one - 1
         : rule == kScaleEven  ? digit / 2
         : rule == kScaleRceil ? one - 1 - top
                               : 0;
}

// The scale's code for a block whose largest magnitude is given. If that is not finite, it is the
// code of NaN. A float32 subnormal gives 0 by every rule.
LOWP_INLINE uint8_t power_scale(double largest, Format element, ScaleRounding rule) {
  if (!(largest < infinity())) return 255;
  const int exponent =
      int((bit_cast<uint64_t>(largest) + scale_carry(element, rule, 52)) >> 52) - 1023;
  return uint8_t(lesser(greater(exponent - element.max_exponent() + 127, 0), 254));
}

}  // namespace lowp
