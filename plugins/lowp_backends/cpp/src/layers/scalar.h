// Reads and stores single elements, for the layers' slow stages.
#pragma once

#include "lowp/bounded.h"
#include "runtime/array.h"
#include "runtime/isa.h"

namespace lowp {

inline double element_at(const char* elements, Type type, int64_t index) {
  float x;
  if (type == kFloat32) {
    memcpy(&x, elements + 4 * index, 4);
  } else {
    kernels().cast.to_float[type](elements + index * size_of(type), &x, 1);
  }
  return x;
}

// These store a result's code, and return whether its error bound proved that code right.
inline bool store_decided(Decision decision, Type type, char* out) {
  store_code(out, decision.code, type);
  return decision.is_made;
}

inline bool store_sum(double base, const Bounded& term, Type type, char* out) {
  return store_decided(decide_sum(base, term, format_of(type)), type, out);
}

}  // namespace lowp
