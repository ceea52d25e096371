// The math functions and arithmetic.
#pragma once

#include "lowp/math/functions.h"
#include "walk.cuh"

namespace lowp::cuda {

struct Operands {
  const char *first, *second;
  char* out;
  int64_t count, type, choice;
  Walk first_walk, second_walk;

  // `combine` takes the groups of both operands, and leaves the results in the first.
  template <Type Widest, bool HasTwo, class Combine>
  LOWP_DEVICE void apply(Combine combine) const {
    for (int64_t at = kGroup * thread_index(); at < count; at += kGroup * thread_count()) {
      Group<double> x = first_walk.read<Widest, kLastFloat>(type, first, at, count), y = x;
      if (HasTwo) y = second_walk.read<Widest, kLastFloat>(type, second, at, count);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) x.at[i] = combine(x.at[i], y.at[i]);
      write<Widest, kLastFloat>(type, out, at, count, x);
    }
  }
};

// In double, which has digits enough for a second rounding to any narrower format.
// `choice` is 0 to add, 1 to subtract and 2 to multiply.
struct Arithmetic : Operands {
  LOWP_DEVICE void run() const {
    apply<kFloat64, true>(
        [&](double x, double y) { return choice == 2 ? x * y : x + (choice ? -y : y); });
  }
};

struct Divide : Operands {
  LOWP_DEVICE void run() const {
    apply<kFloat64, true>([](double x, double y) { return x / y; });
  }
};

struct SquareRoot : Operands {
  LOWP_DEVICE void run() const {
    apply<kFloat64, false>([](double x, double) { return sqrt(x); });
  }
};

// `choice` is 1 for the fast kernel.
template <class Math>
struct Function : Operands {
  template <class... Floats>
  __device__ __noinline__ double evaluate(Floats... x) const {
    if (choice && !Math::is_beyond_fast(x...)) return Math::fast(x...);
    const double y = Math::estimate(double(x)...);
    bool is_open;
    with_type<kFloat32, kLastFloat>(type, [&](auto tag) {
      constexpr Type T = decltype(tag)::kType;
      is_open =
          encode<T>(y * (1 - math::kEstimateError)) != encode<T>(y * (1 + math::kEstimateError));
    });
    return is_open ? math::to_odd(Math::settle(x...)) : y;
  }

  LOWP_DEVICE void run() const {
    constexpr bool has_two = Math::kOperands == 2;
    apply<kFloat32, has_two>([&](double x, [[maybe_unused]] double y) {
      if constexpr (has_two) {
        return evaluate(float(x), float(y));
      } else {
        return evaluate(float(x));
      }
    });
  }
};

// out = table[in]. Scattered reads are several times as quick from shared memory as from the cache,
// so a large array has the table copied there, if the device has the room.
template <class Code>
struct LookUp {
  const char* in;
  char* out;
  const Code* table;
  int64_t count, is_staged;
  Walk walk;

  LOWP_DEVICE void look_up(const Code* results) const {
    const auto visit = [&](int64_t at, Group<Code> group) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) group.at[i] = results[group.at[i]];
      store(out, at, count, group);
    };
    walk.for_each_group<Code>(in, kGroup * thread_index(), count, kGroup * thread_count(), visit);
  }

  LOWP_DEVICE void run() const {
    if (!is_staged) return look_up(table);
    Group<Code>* staged = static_cast<Group<Code>*>(dynamic_shared_memory());
    for (unsigned i = threadIdx.x; i < (1u << 8 * sizeof(Code)) / kGroup; i += blockDim.x) {
      staged[i] = reinterpret_cast<const Group<Code>*>(table)[i];
    }
    __syncthreads();
    look_up(reinterpret_cast<const Code*>(staged));
  }
};

}  // namespace lowp::cuda
