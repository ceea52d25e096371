// Implements specials.h. A code is a value's bits, and without its sign it orders as the magnitude.
#include "layers/specials.h"

#include "lowp/bounded.h"
#include "simd/layer_kernels.h"

namespace lowp {
namespace {

// Calls body with a value of the signed type that holds a code.
template <class Body>
void with_code(Type type, Body body) {
  size_of(type) == 2 ? body(int16_t{}) : body(int32_t{});
}

template <class Code>
Code code_at(const char* codes, int64_t index) {
  Code code;
  memcpy(&code, codes + index * int64_t(sizeof code), sizeof code);
  return code;
}

template <class Code, class Result>
void store_each(char* out, int64_t count, Result result) {
  for (int64_t i = 0; i < count; ++i) {
    const Code code = result(i);
    memcpy(out + i * int64_t(sizeof code), &code, sizeof code);
  }
}

uint64_t any_code(double x, Type type) {
  const Format format = format_of(type);
  if (isnan(x)) return format.overflow_code() | uint64_t{1} << (format.fraction_bits - 1);
  return isinf(x) ? format.overflow_code() | (x < 0 ? format.sign_bit() : 0) : code_of(x, format);
}

}  // namespace

Specials find_specials(const char* in, Type type, int64_t count) {
  Specials found{false, 0};
  with_code(type, [&](auto zero) {
    using Code = decltype(zero);
    const Code infinity = Code(any_code(INFINITY, type)), size = Code(format_of(type).nan_code());
    // A chunk's counts fit in a code.
    for (int64_t first = 0; first < count && !found.has_nan; first += kChunk) {
      Code nans = 0, infinities = 0;
      for (int64_t i = first, end = lesser(count, first + kChunk); i < end; ++i) {
        const Code code = code_at<Code>(in, i);
        nans = Code(nans + (Code(code & size) > infinity));
        infinities = Code(infinities + (code == infinity));
      }
      found = {nans != 0, found.plus_infinities + infinities};
    }
  });
  return found;
}

void fill_with(double value, char* out, Type type, int64_t count) {
  with_code(type, [=](auto zero) {
    using Code = decltype(zero);
    store_each<Code>(out, count, [code = Code(any_code(value, type))](int64_t) { return code; });
  });
}

void store_by_infinity(const char* in, bool either_sign, double there, double elsewhere, char* out,
                       Type type, int64_t count) {
  with_code(type, [=](auto zero) {
    using Code = decltype(zero);
    const Code infinity = Code(any_code(INFINITY, type));
    const Code kept = either_sign ? Code(format_of(type).nan_code()) : Code(-1);
    const Code yes = Code(any_code(there, type)), no = Code(any_code(elsewhere, type));
    store_each<Code>(out, count, [=](int64_t i) {
      return Code(code_at<Code>(in, i) & kept) == infinity ? yes : no;
    });
  });
}

void store_nans(const uint8_t* flags, char* out, Type type, int64_t count) {
  with_code(type, [=](auto zero) {
    using Code = decltype(zero);
    const Code nan = Code(any_code(NAN, type));
    store_each<Code>(out, count, [=](int64_t i) {
      const Code old = code_at<Code>(out, i);
      return flags[i] ? nan : old;
    });
  });
}

}  // namespace lowp
