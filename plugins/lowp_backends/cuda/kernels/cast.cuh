// The cast kernels: to nearest, toward zero and stochastic. A value passes through float if that
// holds both the source and the target, and otherwise through double.
#pragma once

#include "lowp/stochastic.h"
#include "walk.cuh"

namespace lowp::cuda {

template <class Number>
struct Conversion {
  const char* in;
  char* out;
  int64_t count, from, to, saturate;
  Walk walk;

  // `change` may alter each group, which it gets with the number of its first element.
  template <class Change>
  LOWP_DEVICE void convert(Rounding first_step, bool toward_zero, Change change) const {
    constexpr Type last_integer = kIsFloat<Number> ? kInt16 : kInt64;
    for (int64_t at = kGroup * thread_index(); at < count; at += kGroup * thread_count()) {
      Group<Number> x =
          from < kFirstStored
              ? walk.read<kWidest<Number>, last_integer, Number>(from, in, at, count, first_step)
              : walk.read<kFirstStored, kLastType, Number>(from, in, at, count);
      change(at, x);
      if (to < kFirstStored) {
        write<kWidest<Number>, kUint8>(to, out, at, count, x, toward_zero, saturate);
      } else {
        write<kFirstStored, kLastType>(to, out, at, count, x, toward_zero, saturate);
      }
    }
  }
};

template <class Number, bool TowardZero>
struct Cast : Conversion<Number> {
  LOWP_DEVICE void run() const {
    const Rounding first_step = this->to != kFloat64 ? kToOdd
                                : TowardZero         ? kTowardZero
                                                     : kNearestEven;
    this->convert(first_step, TowardZero, [](int64_t, Group<Number>&) {});
  }
};

// Each value is first put on the target's grid, so the conversion only has overflow left to judge.
template <class Number>
struct StochasticCast : Conversion<Number> {
  const char* noise;  // null if the seed serves
  uint64_t seed;
  int64_t noise_size;
  Walk noise_walk;  // to an element's noise, or else to its index in row-major order

  LOWP_DEVICE uint64_t noise_at(int64_t element, uint64_t first_key) const {
    const int64_t place = noise_walk.offset(element);
    if (!noise)
      return uint64_t{place >> kKeyShift ? seeded_noise(seed, place)
                                         : keyed_noise(first_key, place)}
             << 48;
    const char* const word = noise + place;
    return noise_size == 1   ? uint64_t{*reinterpret_cast<const uint8_t*>(word)} << 56
           : noise_size == 2 ? uint64_t{*reinterpret_cast<const uint16_t*>(word)} << 48
           : noise_size == 4 ? uint64_t{*reinterpret_cast<const uint32_t*>(word)} << 32
                             : *reinterpret_cast<const uint64_t*>(word);
  }

  LOWP_DEVICE Number on_grid(Number x, int64_t element, uint64_t first_key, Spacings grid) const {
    constexpr int width = math::kFractionBits<Number>;
    const uint64_t bits = math::bits_of(math::absolute(x)), leading = uint64_t{1} << width;
    uint64_t digits = bits % leading + (bits < leading ? 0 : leading);
    int exponent = greater(int(bits >> width), 1) - math::kBias<Number> - width;
    if (!kIsFloat<Number> && (this->from == kInt64 || this->from == kUint64)) {
      digits = *reinterpret_cast<const uint64_t*>(this->in + this->walk.offset(element));
      digits = x < 0 ? 0 - digits : digits, exponent = 0;
    }
    return math::flip_sign(
        round_by_noise<Number>(digits, exponent, noise_at(element, first_key), grid),
        math::bits_of(x));
  }

  LOWP_DEVICE void run() const {
    Spacings grid;
    const auto take = [&](auto tag) {
      constexpr Spacings target_grid = spacings_of(decltype(tag)::kType);
      grid = target_grid;
    };
    this->to < kFirstStored ? with_type<kFloat64, kUint8>(this->to, take)
                            : with_type<kFirstStored, kLastType>(this->to, take);
    const uint64_t first_key = noise_key(seed, 0);
    this->convert(kNearestEven, false, [&](int64_t at, Group<Number>& x) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (at + i < this->count && math::absolute(x.at[i]) < Number(infinity())) {
          x.at[i] = on_grid(x.at[i], at + i, first_key, grid);
        }
      }
    });
  }
};

}  // namespace lowp::cuda
