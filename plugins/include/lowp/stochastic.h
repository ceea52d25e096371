// Stochastic rounding of one value, and the random bits (noise) that a seed gives each element. cpp
// and cuda share this, and so give the same results. docs/formats.md defines both.
#pragma once

#include "lowp/format.h"

namespace lowp {

// Noise is a hash of a key and a 32-bit counter. Each hash gives 16 bits to both elements of a
// pair, so one key serves 2^33 elements.
constexpr int kKeyShift = 33;

// The key for the element with this index, by SplitMix64.
LOWP_INLINE uint64_t noise_key(uint64_t seed, uint64_t index) {
  uint64_t key = seed + ((index >> kKeyShift) + 1) * 0x9E3779B97F4A7C15;
  key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9;
  key = (key ^ key >> 27) * 0x94D049BB133111EB;
  return key ^ key >> 31;
}

// The counter's step. It is odd, so that the counter takes all 2^32 values before it repeats.
LOWP_INLINE uint32_t noise_step(uint64_t key) { return uint32_t(key >> 32) | 1; }

// The last step of MurmurHash3, on one word or on a vector of them.
template <class Words>
LOWP_INLINE Words mix_bits(Words word) {
  word = (word ^ word >> 16) * 0x85EBCA6B;
  word = (word ^ word >> 13) * 0xC2B2AE35;
  return word ^ word >> 16;
}

LOWP_INLINE uint16_t keyed_noise(uint64_t key, uint64_t index) {
  const uint32_t pair = mix_bits(uint32_t(key) + uint32_t(index >> 1) * noise_step(key));
  return uint16_t(pair >> (index & 1) * 16);
}

LOWP_INLINE uint16_t seeded_noise(uint64_t seed, uint64_t index) {
  return keyed_noise(noise_key(seed, index), index);
}

// The grid of a type's values, as if it had no upper limit.
struct Spacings {
  int fraction_bits, min_exponent;
  bool has_zero;
};

LOWP_INLINE constexpr Spacings spacings_of(Type type) {
  // With 7 bits of fraction and no binade below 2^7, the spacing is 1 all the way up to 256.
  if (type == kUint8) return {7, 7, true};
  const Format format = format_of(type);
  return {format.fraction_bits, format.min_exponent(), format.lacks != kZero};
}

// Rounds the magnitude digits * 2^exponent to the grid. It goes up if the dropped fraction plus
// noise / 2^64 reaches 1. A grid without zero gives its least value instead of zero.
template <class Number = double>
LOWP_INLINE Number round_by_noise(uint64_t digits, int exponent, uint64_t noise, Spacings grid) {
  if (digits == 0) return 0;
  const int binade = greater(exponent + bit_length(digits) - 1, grid.min_exponent);
  const int dropped = greater(binade - grid.fraction_bits - exponent, 0);
  const Uint128 fixed = dropped < 128 ? Uint128{digits} << 64 >> dropped : 0;
  const uint64_t kept = uint64_t((fixed + noise) >> 64);
  const Number whole = Number(kept ? kept : !grid.has_zero);
  if constexpr (sizeof whole == sizeof(float)) {
    return ldexpf(whole, exponent + dropped);
  } else {
    return ldexp(whole, exponent + dropped);
  }
}

}  // namespace lowp
