// What the C++ tests share.
#pragma once

#include <cstdio>
#include <random>
#include <vector>

#include "lowp/format.h"

namespace lowp {

inline std::mt19937_64 rng(1);
inline int passed = 0, failed = 0;

inline void check(bool ok, const char* what, int a, int b, int64_t c) {
  ++(ok ? passed : failed);
  if (!ok) std::printf("FAILED %s %d %d %lld\n", what, a, b, static_cast<long long>(c));
}

// Starts one byte in, so that nothing is aligned.
struct Elements {
  Elements(Type element, int64_t count) : type(element), bytes(size_t(count * size_of(type) + 1)) {}
  char* at(int64_t i) { return bytes.data() + 1 + i * size_of(type); }
  void set(int64_t i, uint64_t code) { memcpy(at(i), &code, size_t(size_of(type))); }
  uint64_t get(int64_t i) {
    uint64_t code = 0;
    memcpy(&code, at(i), size_t(size_of(type)));
    return code;
  }
  Type type;
  std::vector<char> bytes;
};

inline double value_of(Type type, uint64_t code) {
  const Format format = format_of(type);
  const uint64_t size = code & format.nan_code(), one = uint64_t{1} << format.fraction_bits;
  const int field = int(size >> format.fraction_bits);
  double value = ldexp(double(size % one + (field ? one : 0)),
                       greater(field, 1) - format.bias() - format.fraction_bits);
  if (size > format.max_code()) value = format.has_infinity && size % one == 0 ? HUGE_VAL : nan("");
  return code & format.sign_bit() ? -value : value;
}

inline bool same(Type type, uint64_t a, uint64_t b) {
  return a == b || (isnan(value_of(type, a)) && isnan(value_of(type, b)));
}

void check_layers();
void check_rounding();

}  // namespace lowp
