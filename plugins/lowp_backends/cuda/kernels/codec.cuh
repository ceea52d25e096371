// Converts between an element's bits (its code) and float or double, for every type. This is plain
// arithmetic, with no conversion that only a GPU has, so the tests can run it on the host.
//
// A format may lack zero (e8m0, only powers of two), -0 (fnuz, where 0x80 is NaN) or NaN (float6
// and float4). A `size` is a magnitude. Types are numbered as the arithmetic floats, then unsigned
// and signed integers in turn, and from kFirstStored on the floats that are only cast to.
#pragma once

#include "common.cuh"

namespace lowp::cuda {

template <Type T>
using Word = Conditional<size_of(T) <= 2, Conditional<size_of(T) == 1, uint8_t, uint16_t>,
                         Conditional<size_of(T) == 4, uint32_t, uint64_t>>;

// The value of a code, in a format of 32 bits or fewer.
template <Type T>
LOWP_DEVICE float decode_float(uint32_t code) {
  constexpr Format format = format_of(T);
  if constexpr (T == kFloat32 || T == kBfloat16) {
    return bit_cast<float>(code << (32 - 8 * size_of(T)));
  } else if constexpr (format.lacks == kZero) {
    // Bit 22 makes code 0 the subnormal 2^-127, and code 255 a NaN.
    return bit_cast<float>(code << 23 | uint32_t{code == 0 || code == 255} << 22);
  } else {
    // Moved into a float's fields, a code has its value except for the bias, even if it is
    // subnormal. A factor of 2^(127 - bias) corrects that. nan_code() is all bits but the sign.
    const uint32_t size = code & uint32_t(format.nan_code()),
                   moved = size << (23 - format.fraction_bits);
    uint32_t bits = bit_cast<uint32_t>(bit_cast<float>(moved) *
                                       bit_cast<float>(uint32_t(254 - format.bias()) << 23));
    if (size > format.max_code()) bits = moved | 0x7f800000;
    if (format.lacks == kNegativeZero && code == 0x80) bits = 0x7fc00000;
    return bit_cast<float>(bits | uint32_t{code != size} << 31);
  }
}

// The value of a code of any type. Only 64-bit integers need rounding, which is done as asked.
template <Type T, class Number = double>
LOWP_DEVICE Number decode(Word<T> code, Rounding rounding = kNearestEven) {
  if constexpr (T == kFloat64) {
    return bit_cast<double>(code);
  } else if constexpr (T < kFloatTypes || T >= kFirstStored) {
    return decode_float<T>(code);
  } else {
    const bool negative = (T - kUint8) % 2 && code >> (8 * size_of(T) - 1);
    Word<T> size = negative ? Word<T>(0 - code) : code;
    if constexpr (size_of(T) == 8) {
      const int dropped = rounding == kNearestEven ? 0 : greater(bit_length(size) - 53, 0);
      const bool sticky = rounding == kToOdd && size >> dropped << dropped != size;
      size = (size >> dropped | sticky) << dropped;
    }
    return negative ? -Number(size) : Number(size);
  }
}

// The code of a magnitude. Overflow and NaN give the code after the largest value's, unless the
// format lacks NaN, or a finite x is rounded toward zero. Those stop at the largest value.
template <Type T, class Number>
LOWP_DEVICE uint32_t encode_size(Number x, bool toward_zero) {
  using Bits = decltype(math::bits_of(x));
  constexpr Format format = format_of(T);
  constexpr int width = math::kFractionBits<Number>, bias = math::kBias<Number>;
  constexpr uint32_t lowest = uint32_t(bias + format.min_exponent());
  const Number size = lesser(x, math::with_bits(Bits(bias + 1 + format.max_exponent()) << width));
  // The anchor's spacing is the format's, so adding it rounds, and leaves the digits lowest.
  const uint32_t binade = greater(uint32_t(math::bits_of(size) >> width), lowest);
  const Number anchor = math::with_bits(Bits(binade + width - format.fraction_bits) << width);
  const Number rounded = size + anchor;
  uint32_t code = uint32_t(math::bits_of(rounded) - math::bits_of(anchor));
  code += ((binade - lowest) << format.fraction_bits) - (toward_zero && rounded - anchor > size);
  if (format.lacks == kZero) code -= code != 0;  // code 0 is the smallest power, not zero
  const bool stops = format.lacks == kNan || (toward_zero && x < Number(infinity()));
  return lesser(code, uint32_t(format.overflow_code()) - stops);
}

// Rounds x to its code in T. Every NaN gets the same code. In a format that has none, it becomes a
// zero of the other sign, as in ml_dtypes.
template <Type T, class Number>
LOWP_DEVICE Word<T> encode(Number x, bool toward_zero = false) {
  constexpr Format format = format_of(T);
  if constexpr (T == kUint8 || T == kInt8) {
    // int8 is only a target of quantization, which is symmetric. Adding kRounder rounds to a whole
    // number, and leaves that in the lowest bits.
    const Number least = T == kUint8 ? 0 : -127, most = T == kUint8 ? 255 : 127;
    const Number clamped = x > least ? lesser(x, most) : least;
    return uint8_t(toward_zero ? int(clamped)
                               : int(math::bits_of(clamped + math::kRounder<Number>)));
  } else if constexpr (size_of(T) == sizeof x) {
    return x != x ? Word<T>(format.nan_code()) : math::bits_of(x);
  } else if constexpr (kIsFloat<Number> && T == kBfloat16) {
    // Adding 0x7fff plus the lowest kept bit carries exactly when nearest-even rounds up.
    const uint32_t bits = math::bits_of(x), carry = toward_zero ? 0 : 0x7fff + (bits >> 16 & 1);
    return Word<T>(x != x ? 0x7fff : (bits + carry) >> 16);
  } else if constexpr (format.lacks == kZero) {
    return Word<T>(x > 0 ? encode_size<T>(double(x), toward_zero) : 255);
  } else {
    const uint32_t sign = math::has_sign(x) ? uint32_t(format.sign_bit()) : 0;
    const uint32_t code = encode_size<T>(math::absolute(x), toward_zero);
    if (format.lacks == kNan && x != x) return Word<T>(sign ^ format.sign_bit());
    if (format.lacks == kNegativeZero) return Word<T>(x != x ? 0x80 : code ? sign | code : 0);
    return Word<T>(x != x ? uint32_t(format.nan_code()) : sign | code);
  }
}

template <Type T, class Number>
LOWP_DEVICE Number largest_of() {
  if constexpr (T == kUint8 || T == kInt8) {
    return T == kUint8 ? 255 : 127;
  } else {
    return decode<T, Number>(Word<T>(format_of(T).max_code()));
  }
}

// Clamps x to the finite range of T. NaN passes through, with its sign.
template <Type T, class Number>
LOWP_DEVICE Number saturated(Number x) {
  const Number largest = largest_of<T, Number>();
  return math::absolute(x) > largest ? math::flip_sign(largest, math::bits_of(x)) : x;
}

// Tells whether both ends of an interval round to one code. It sets `code` to the low end's anyway.
template <Type T, class Number>
LOWP_DEVICE bool decide(Word<T>& code, Number low, Number high) {
  code = encode<T>(low);
  return code == encode<T>(high);
}

template <Type T, class Number = double>
LOWP_DEVICE Number read(const char* from) {
  return decode<T, Number>(*reinterpret_cast<const Word<T>*>(from));
}

// With the type chosen at run time, for the rare stages that can afford a branch for each element.
LOWP_DEVICE double read(int64_t type, const char* from) {
  double x;
  with_type<kFloat64, kUint8>(type, [&](auto tag) { x = read<decltype(tag)::kType>(from); });
  return x;
}

LOWP_DEVICE void write_code(int64_t type, char* out, int64_t index, uint64_t code) {
  with_type<kFloat64, kUint8>(type, [&](auto tag) {
    using Element = Word<decltype(tag)::kType>;
    reinterpret_cast<Element*>(out)[index] = Element(code);
  });
}

// Writes the low end's code, and tells whether the high end rounds to it too.
template <Type T, class Number>
LOWP_DEVICE bool write_if_decided(char* out, int64_t index, Interval<Number> interval) {
  // Rounding down makes -0 of terms that cancel, where the result is +0. Adding 0 mends that.
  Word<T> code;
  const bool is_decided = decide<T>(code, interval.low + 0, interval.high + 0);
  reinterpret_cast<Word<T>*>(out)[index] = code;
  return is_decided;
}

}  // namespace lowp::cuda
