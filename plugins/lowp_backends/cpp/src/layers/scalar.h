// Reads and stores single elements, for the few results of softmax, the norms, products and
// attention that the vector kernels could not round.
#pragma once

#include "lowp/bounded.h"
#include "runtime/array.h"
#include "runtime/isa.h"

namespace lowp {

// `type` is float32 or narrower.
inline double element_at(const char* elements, Type type, int64_t index) {
  float x;
  if (type == kFloat32) {
    memcpy(&x, elements + 4 * index, 4);
  } else {
    kernels().cast.to_float[type](elements + index * size_of(type), &x, 1);
  }
  return x;
}

// Stores a result's bits (its code), and returns whether its error bound proved them right.
inline bool store_decided(Decision decision, Type type, char* out) {
  store_code(out, decision.code, type);
  return decision.is_made;
}

// The same for base + term, where `base` is exact and `term` is two doubles with an error bound.
inline bool store_sum(double base, const Bounded& term, Type type, char* out) {
  return store_decided(decide_sum(base, term, format_of(type)), type, out);
}

}  // namespace lowp
