// The cast kernels: to nearest, toward zero and stochastic. A value passes through float if that
// holds both the source and the target, and otherwise through double.
//
// A struct's fields are its kernel's arguments. A thread takes a group of kGroup elements at once,
// and finds them by a Walk, which has the array's sizes and strides. Types from kFirstStored on are
// the small floats that are only cast to. They follow the integers, so each branch names one range.
// The first two template arguments of read, write and with_type are the ends of such a range. Type
// lists float64, float32, the narrower floats, uint8, and then the other integers by width.
#pragma once

#include "lowp/stochastic.h"
#include "walk.cuh"

namespace lowp::cuda {

template <class Number>
struct Conversion {
  const char* in;
  char* out;
  int64_t count, from, to, saturate;  // `from` and `to` are Types
  Walk walk;

  // `change` may alter each group, which it gets with the number of its first element. `first_step`
  // is how a 64-bit integer, which no double holds, is rounded as it is read.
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
    // Rounding to odd first makes a second, narrower rounding act as the only one.
    const Rounding first_step = this->to != kFloat64 ? kToOdd
                                : TowardZero         ? kTowardZero
                                                     : kNearestEven;
    this->convert(first_step, TowardZero, [](int64_t, Group<Number>&) {});
  }
};

// A magnitude rounds up if the dropped fraction of a ULP, plus the element's random bits (its
// noise) as a fraction, reaches 1. That puts it on the target's grid, and leaves only overflow to
// judge.
template <class Number>
struct StochasticCast : Conversion<Number> {
  const char* noise;  // null if the seed serves
  uint64_t seed;
  int64_t noise_size;  // in bytes, for one element
  Walk noise_walk;     // to an element's noise, or else to its index in row-major order

  // An element's noise, in the highest bits of the word. A seed gives 16 bits, through one key for
  // each 2^kKeyShift elements. The first key nearly always serves, so it is made only once.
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

  // Rounds a finite x, as digits * 2^exponent. A 64-bit integer is read again, for all its digits.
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
