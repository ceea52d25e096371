// Trigonometric functions and their inverses, of floats. `estimate` runs in double. `settle` runs
// in a Twofold (two doubles), where the estimate is too near a tie to round. `fast` runs in float,
// within kFastUlp, except where `is_beyond_fast`. T is a scalar or a vector. The worst input that
// a function's comment gives was found among all floats, unless it says otherwise. functions.h has
// the whole contract.
#pragma once

#include "lowp/math/function_list.h"
#include "lowp/math/twofold.h"

namespace lowp::math {

// An angle counted in half turns (PerTurn is 2) or quarter turns (4). `counter` is the nearest
// whole count plus kRounder, a constant so large that adding it rounds to a whole number, which it
// leaves in the lowest bits. What remains is rest + low, which is at most a half either way.
template <class T>
struct Parts {
  T counter, rest, low;

  // The count's lowest bit, moved to the place of the sign.
  LOWP_INLINE auto odd_as_sign() { return bits_of(counter) << kSignPlace<T>; }
};

// start + size * PerTurn / (2 pi), in double, for any float that is not negative (Payne and Hanek's
// method). turns_per_radian gives 1 / (2 pi) in pieces of 28 bits, so each product is exact, and
// its whole turns are dropped exactly. A sum rounds only once the pieces still to come are too
// small to cancel it, so `rest` is right to a few of its own last places. The largest float needs 8
// pieces for that, and 10 for `low` to be right as well.
template <int PerTurn, int Pieces, class T>
LOWP_INLINE Parts<T> reduce_any_angle(T size, double start) {
  Parts<T> parts = {kRounder<T>, multiply_add(size, T(0), T(start)), 0};  // Infinity gives NaN.
  for (int piece = 0; piece < Pieces; ++piece) {
    // From 2^52 on every double is whole. Below it, adding 2^52 rounds to a whole number.
    T turns = lesser(size * turns_per_radian(piece), T(0x1p52));
    turns = turns - ((turns + 0x1p52) - 0x1p52);
    parts.low = parts.low + add_with_error(parts.rest, turns * PerTurn);
    T whole = (parts.rest + kRounder<T>)-kRounder<T>;
    parts.rest = parts.rest - whole, parts.counter = parts.counter + whole;
  }
  return parts;
}

// As reduce_any_angle, but without `low`. Up to 2^24, the first four pieces serve, which is quick.
template <int PerTurn, bool StartsAtHalf, class T>
LOWP_INLINE Parts<T> reduce_angle(T size) {
  if (any(size > 0x1p24)) return reduce_any_angle<PerTurn, 8>(size, StartsAtHalf ? 0.5 : 0);
  constexpr double rate = PerTurn * kOneOverPi / 2;
  T counter = StartsAtHalf ? multiply_add(size, T(rate), T(0.5)) + kRounder<T>
                           : multiply_add(size, T(rate), T(kRounder<T>));
  T rest = kRounder<T> - counter;
  if (StartsAtHalf) rest = rest + 0.5;
  rest = multiply_add(size, T(PerTurn * turns_per_radian(0)), rest);
  rest = multiply_add(size, T(PerTurn * turns_per_radian(1)), rest);
  rest = multiply_add(size, T(PerTurn * (turns_per_radian(2) + turns_per_radian(3))), rest);
  return {counter, rest, 0};
}

// reduce_small_angle reduces an angle in float, for sizes up to this, and gives `rest` in radians.
// It subtracts the whole count with pi in three floats (Cody and Waite's method).
constexpr float kFastAngles = 0x1p17f;
template <int PerTurn, bool StartsAtHalf, class T>
LOWP_INLINE Parts<T> reduce_small_angle(T size) {
  constexpr float rate = float(PerTurn * kOneOverPi / 2), back = -2.0f / PerTurn;
  T counter = StartsAtHalf ? multiply_add(size, T(rate), T(0.5f)) + kRounder<T>
                           : multiply_add(size, T(rate), T(kRounder<T>));
  T whole = counter - kRounder<T>;
  if (StartsAtHalf) whole = whole - 0.5f;
  T rest = multiply_add(whole, T(back * kFloatPi), size);
  rest = multiply_add(whole, T(back * kFloatPiLow), rest);
  return {counter, multiply_add(whole, T(back * kFloatPiLowest), rest), 0};
}

// The cosine (`even`) and the sine (`odd`) of what remains of the angle.
template <int PerTurn>
LOWP_INLINE EvenAndOdd cos_and_sin(Parts<double> parts) {
  const Twofold part = Twofold(kPi, kPiLow) * (2.0 / PerTurn);
  return taylor_series(exact_sum(parts.rest, parts.low) * part, true);
}

// Sine or cosine: the cosine is the sine of a quarter turn more. Each whole half turn flips the
// sign, and so does a negative x for the sine.
template <bool IsCosine>
struct Wave : Unary {
  template <class T>
  static LOWP_INLINE auto sign_of(T x, Parts<T> parts) {
    return IsCosine ? parts.odd_as_sign() : parts.odd_as_sign() ^ bits_of(x);
  }

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    Parts<T> parts = reduce_angle<2, IsCosine>(absolute(x));
    T r = flip_sign(parts.rest, sign_of(x, parts));
    return r * sin_of_half_turns(r * r);
  }

  static LOWP_INLINE Twofold settle(double x) {
    const Parts<double> parts = reduce_any_angle<2, 10>(absolute(x), IsCosine ? 0.5 : 0);
    return cos_and_sin<2>(parts).odd * flip_sign(1.0, sign_of(x, parts));
  }

  template <class T>
  static LOWP_INLINE T fast(T x) {
    Parts<T> parts = reduce_small_angle<2, IsCosine>(absolute(x));
    T r = absolute(parts.rest), square = r * r;
    // The fit's error must not take a result above 1.
    T size = lesser(T(1), multiply_add(sin_tail(square) * square, r, r));
    return flip_sign(size, sign_of(x, parts) ^ bits_of(parts.rest));
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return absolute(x) > kFastAngles;
  }
};

struct Sin : Wave<false> {
  static constexpr const char* kName = "sin";

  // The worst input is 0x1.f3d7eep+2, at 1.857 ULP.
  static constexpr double kFastUlp = 2.2;
};

struct Cos : Wave<true> {
  static constexpr const char* kName = "cos";

  // The worst input is 0x1.42f1fap+14, at 1.849 ULP.
  static constexpr double kFastUlp = 2.2;
};

// The tangent of the rest is above / below. After an odd number of quarter turns, the result is -1
// over that.
struct Tan : Unary {
  static constexpr const char* kName = "tan";

  template <class T>
  static LOWP_INLINE T quotient(T x, Parts<T> parts, T above, T below) {
    auto is_odd = has_sign(with_bits(parts.odd_as_sign()));
    T y = select(is_odd, below, above) / select(is_odd, above, below);
    return flip_sign(y, parts.odd_as_sign() ^ bits_of(x));
  }

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    Parts<T> parts = reduce_angle<4, false>(absolute(x));
    T square = parts.rest * parts.rest, above = parts.rest * tan_of_quarter_turns_above(square);
    return quotient(x, parts, above, tan_of_quarter_turns_below(square));
  }

  static LOWP_INLINE Twofold settle(double x) {
    Parts<double> parts = reduce_any_angle<4, 10>(absolute(x), 0);
    const auto [cos, sin] = cos_and_sin<4>(parts);
    return (parts.odd_as_sign() ? -cos / sin : sin / cos) * flip_sign(1.0, bits_of(x));
  }

  // The worst input is 0x1.b08d4ap+16, at 3.000 ULP.
  static constexpr double kFastUlp = 3.1;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    Parts<T> parts = reduce_small_angle<4, false>(absolute(x));
    T r = parts.rest, square = r * r;
    return quotient(x, parts, multiply_add(tan_tail(square) * square, r, r), T(1));
  }

  template <class T>
  static LOWP_INLINE auto is_beyond_fast(T x) {
    return Sin::is_beyond_fast(x);
  }
};

// The angle whose tangent is r, from 0 to 1, or a right angle less that if `is_steep`.
template <class T, class Mask>
LOWP_INLINE T first_quadrant(T r, Mask is_steep) {
  T square = r * r, angle = multiply_add(atan_tail(square) * square, r, r);
  return select(is_steep, Lane<T>(kPi / 2) - angle, angle);
}

struct Atan2 {
  static constexpr const char* kName = "atan2";
  static constexpr int kOperands = 2;

  template <class T>
  static LOWP_INLINE T estimate(T y, T x) {
    T across = absolute(x), up = absolute(y);
    auto is_steep = up > across;
    T r = select(is_steep, across, up) / select(is_steep, up, across);
    // Two zeros lie on an axis, and two infinities on a diagonal.
    if (any(r != r)) r = select(up == across, select(up == 0, T(0), T(1)), r);
    T angle = first_quadrant(r, is_steep);
    return flip_sign(select(has_sign(x), Lane<T>(kPi) - angle, angle), bits_of(y));
  }

  // Turned back by the estimate, the point is at an angle so small that it equals its tangent.
  static LOWP_INLINE Twofold settle(double y, double x) {
    const double guess = estimate(y, x);
    const auto [cos, sin] = taylor_series(guess, true);
    return guess + (y * cos - x * sin) / (x * cos + y * sin);
  }

  // There are too many pairs to try, so a test shows the bound for every float quotient r. The
  // worst pair in a sample of 2^26 is (0x1.f996b4p-127, 0x1.f384p-127), at 2.008 ULP.
  static constexpr double kFastUlp = 3;
  template <class T>
  static LOWP_INLINE T fast(T y, T x) {
    return estimate(y, x);
  }

  template <class T>
  static LOWP_INLINE bool is_beyond_fast(T, T) {
    return false;
  }
};

struct Atan : Unary {
  static constexpr const char* kName = "atan";

  template <class T>
  static LOWP_INLINE T estimate(T x) {
    T size = absolute(x);
    return flip_sign(first_quadrant(lesser(1 / size, size), size > 1), bits_of(x));
  }

  static LOWP_INLINE Twofold settle(double x) { return Atan2::settle(x, 1); }

  // The worst input is 0x1.05757cp+0, at 2.002 ULP.
  static constexpr double kFastUlp = 2.1;
  template <class T>
  static LOWP_INLINE T fast(T x) {
    return estimate(x);
  }
};

using Angles = FunctionList<Sin, Cos, Tan, Atan2, Atan>;

}  // namespace lowp::math
