// The math functions on floats.
#include "lowp/math/functions.h"

#include <utility>

#include "simd/lanes.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// Each kernel is written for operands `in[N]...`, so that one source serves one and two of them.
template <class Math, int... N>
void round_correctly(Operands in, char* out, int64_t count) {
  constexpr int step = DoubleLanes::kCount;
  for (int64_t at = 0; at < 4 * count; at += 4 * step) {
    (prefetch<4 * step>(in[N] + at), ...);
    DoubleLanes y = Math::estimate(DoubleLanes::read_floats(in[N] + at)...);
    DoubleLanes inner = y * (1 - math::kEstimateError), outer = y * (1 + math::kEstimateError);
    I32 first = I32(to_floats(inner.v[0], inner.v[1])),
        second = I32(to_floats(inner.v[2], inner.v[3]));
    store(out + at, first), store(out + at + sizeof first, second);
    first ^= I32(to_floats(outer.v[0], outer.v[1])),
        second ^= I32(to_floats(outer.v[2], outer.v[3]));
    if (__builtin_expect(any((first | second) != 0), false)) {
      int32_t is_open[step];
      store(is_open, first), store(is_open + kLanes, second);
      for (int i = 0; i < step; ++i) {
        if (!is_open[i]) continue;
        store(out + at + 4 * i,
              float(settle_slowly(kFunctionOf<Math>, load<float>(in[N] + at + 4 * i)...)));
      }
    }
  }
}

template <class Math, int... N>
void approximate(Operands in, char* out, int64_t count) {
  constexpr int step = FloatLanes::kCount;
  for (int64_t at = 0; at < 4 * count; at += 4 * step) {
    (prefetch<4 * step>(in[N] + at), ...);
    const auto is_beyond = [&]() __attribute__((always_inline)) {
      return Math::is_beyond_fast(FloatLanes::read(in[N] + at)...);
    };
    bool is_rare = false;
    if constexpr (!std::is_same_v<decltype(is_beyond()), bool>) is_rare = any(is_beyond());
    Math::fast(FloatLanes::read(in[N] + at)...).write(out + at);
    if constexpr (!std::is_same_v<decltype(is_beyond()), bool>) {
      if (__builtin_expect(!is_rare, true)) continue;
      // Only those lanes change, so that no result depends on its neighbours.
      char exact[4 * step];
      round_correctly<Math, N...>({in[N] + at...}, exact, step);
      select(is_beyond(), FloatLanes::read(exact), FloatLanes::read(out + at)).write(out + at);
    }
  }
}

template <class Math, int... N>
void fill_one(ElementwiseKernels& table, std::integer_sequence<int, N...>) {
  constexpr Function function = kFunctionOf<Math>;
  table.exact[function] = table.fast[function] = round_correctly<Math, N...>;
  // Without a fused multiply-add the bounds would not hold, and the exact kernel serves.
  if constexpr (kFusesMultiplyAdd) table.fast[function] = approximate<Math, N...>;
}

template <class... Math>
void fill_all(ElementwiseKernels& table, math::FunctionList<Math...>) {
  (fill_one<Math>(table, std::make_integer_sequence<int, Math::kOperands>()), ...);
}

}  // namespace

void fill_functions(ElementwiseKernels& table) { fill_all(table, math::Functions()); }

}  // namespace lowp::LOWP_ISA
