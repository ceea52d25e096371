// Elements to and from double. This is plain arithmetic, with no conversion that only a GPU has.
#pragma once

#include "common.cuh"

namespace lowp::cuda {

template <int Bytes>
struct Unsigned;
template <>
struct Unsigned<1> {
  using Word = uint8_t;
};
template <>
struct Unsigned<2> {
  using Word = uint16_t;
};
template <>
struct Unsigned<4> {
  using Word = uint32_t;
};
template <>
struct Unsigned<8> {
  using Word = uint64_t;
};
template <Type T>
using Word = typename Unsigned<size_of(T)>::Word;

// Exact, but for 64-bit integers, which are rounded as asked.
template <Type T>
LOWP_DEVICE double decode(Word<T> code, Rounding rounding = kNearestEven) {
  if constexpr (T == kFloat64) {
    return bit_cast<double>(code);
  } else if constexpr (T == kFloat32 || T == kBfloat16) {
    return bit_cast<float>(uint32_t(code) << (32 - 8 * size_of(T)));
  } else if constexpr (T < kFloatTypes) {
    // Moved into a float's fields, a code is right but for the bias. So is a subnormal one.
    constexpr Format format = format_of(T);
    const uint32_t size = code & uint32_t(format.nan_code());
    const uint32_t sign = (code ^ size) << (32 - 8 * size_of(T));
    uint32_t bits = sign | size << (23 - format.fraction_bits);
    if (size > format.max_code()) bits |= 0x7f800000;
    return bit_cast<float>(bits) * bit_cast<float>(uint32_t(254 - format.bias()) << 23);
  } else {
    const bool negative = (T - kUint8) % 2 && code >> (8 * size_of(T) - 1);
    Word<T> size = negative ? Word<T>(0 - code) : code;
    if constexpr (size_of(T) == 8) {
      const int dropped = rounding == kNearestEven ? 0 : greater(bit_length(size) - 53, 0);
      const bool sticky = rounding == kToOdd && size >> dropped << dropped != size;
      size = (size >> dropped | sticky) << dropped;
    }
    return negative ? -double(size) : double(size);
  }
}

// Every NaN gets the same code.
template <Type T>
LOWP_DEVICE Word<T> encode(double x, bool toward_zero = false) {
  if constexpr (T == kUint8) {
    const double clamped = x > 0 ? lesser(x, 255.0) : 0;
    return uint8_t(toward_zero ? uint32_t(clamped) : bit_cast<uint64_t>(clamped + 0x1p52));
  } else if constexpr (T == kFloat64) {
    return x != x ? format_of(T).nan_code() : bit_cast<uint64_t>(x);
  } else {
    constexpr Format format = format_of(T);
    constexpr uint32_t lowest = uint32_t(1023 + format.min_exponent());
    const double beyond = bit_cast<double>(uint64_t(1024 + format.max_exponent()) << 52);
    const double size = lesser(fabs(x), beyond);
    // The anchor's spacing is the format's, so adding it rounds, and leaves the digits lowest.
    const uint32_t binade = greater(uint32_t(bit_cast<uint64_t>(size) >> 52), lowest);
    const double anchor = bit_cast<double>(uint64_t(binade + 52 - format.fraction_bits) << 52);
    const double rounded = size + anchor;
    uint32_t code =
        uint32_t(bit_cast<uint64_t>(rounded)) + ((binade - lowest) << format.fraction_bits);
    uint32_t limit = uint32_t(format.overflow_code());
    if (toward_zero) code -= rounded - anchor > size, limit -= fabs(x) < infinity();
    const uint32_t sign = uint32_t(bit_cast<uint64_t>(x) >> 63) << (8 * size_of(T) - 1);
    return Word<T>(x != x ? uint32_t(format.nan_code()) : sign | lesser(code, limit));
  }
}

// NaN passes through.
template <Type T>
LOWP_DEVICE double saturated(double x) {
  if constexpr (T == kUint8) {
    return x;
  } else {
    const double largest = decode<T>(Word<T>(format_of(T).max_code()));
    return greater(-largest, lesser(largest, x));
  }
}

template <Type T>
LOWP_DEVICE double read(const char* from) {
  return decode<T>(*reinterpret_cast<const Word<T>*>(from));
}

// For the stages where the jump on every element does not matter.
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

// Writes the result if both ends of its interval round to it, and tells whether they do.
template <Type T>
LOWP_DEVICE bool write_if_decided(char* out, int64_t index, double low, double high) {
  // Rounding down makes -0 of terms that cancel, where +0 is due.
  const Word<T> code = encode<T>(low + 0.0);
  reinterpret_cast<Word<T>*>(out)[index] = code;
  return code == encode<T>(high + 0.0);
}

}  // namespace lowp::cuda
