// Copies only the large terms of a sum, or only the small ones, with zeros for the rest. Where
// large terms cancel, summing the two kinds apart keeps the small ones' digits.
#include "simd/table.h"
#include "simd/vec.h"

namespace lowp::LOWP_ISA {
namespace {

// Code is the signed integer as wide as an element: without the sign, a float's bits order as its
// magnitude does. An element is large if those bits are at least `least`. `out` needs room for a
// vector more than `count`.
template <class Code>
void filter(const char* in, int64_t count, uint64_t least, bool large, char* out) {
  using V = Vector<Code>;
  constexpr int64_t step = sizeof(V);
  constexpr Code all_but_sign = Code(~uint64_t{0} >> (65 - 8 * sizeof(Code)));
  const V limit = splat<V>(Code(least));
  const int64_t bytes = count * int64_t(sizeof(Code));
  // `keeps_large` is a constant, so that the loop has no branch. The prefetch distance is rough.
  const auto sweep = [=](auto keeps_large) LOWP_LAMBDA {
    const auto kept = [=](const char* from) {
      const V x = load<V>(from), size = x & all_but_sign;
      return (keeps_large ? size >= limit : size < limit) ? x : V{};
    };
    int64_t at = 0;
#pragma GCC unroll 4
    for (; at + step <= bytes; at += step)
      prefetch<1>(in + at, 2048), store(out + at, kept(in + at));
    if (at < bytes) store(out + at, kept(Padded<step>().fill(in + at, bytes - at)));
  };
  large ? sweep(std::true_type{}) : sweep(std::false_type{});
}

}  // namespace

void fill_filter(ReduceKernels& table) {
  // By log2 of an element's bytes.
  table.filter[0] = filter<int8_t>, table.filter[1] = filter<int16_t>;
  table.filter[2] = filter<int32_t>, table.filter[3] = filter<int64_t>;
}

}  // namespace lowp::LOWP_ISA
