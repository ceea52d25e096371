// The vector loops of stochastic rounding. They make random bits (noise) from a seed, and round by
// adding the noise to the bits that the target format drops.
#include "simd/stores.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// Elements 2n and 2n + 1 take the two halves of mix_bits(key + n * noise_step(key)). This gives the
// words to be mixed, for the pair that holds element `index` and every `stride`-th pair after it.
LOWP_INLINE U32 first_words(uint64_t key, uint64_t index, uint32_t stride) {
  U32 lanes;
  for (int i = 0; i < kLanes; ++i) lanes[i] = uint32_t(i);
  return uint32_t(key) + (uint32_t(index >> 1) + lanes * stride) * noise_step(key);
}

// Writes 16 bits for each of the elements first, first + stride and so on, in whole vectors.
void make_noise(uint64_t key, uint64_t first, int64_t stride, uint16_t* out, int64_t count) {
  const uint32_t step = noise_step(key);
  if (stride == 1 && first % 2 == 0) {
    U32 words = first_words(key, first, 1);
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; i += kStep, words += kLanes * step)
      store(out + i, mix_bits(words));
    return;
  }
  // Elements two apart in the output are `stride` pairs apart, and take the same half of a word.
  const uint64_t second = first + uint64_t(stride);
  const uint32_t advance = kLanes * uint32_t(stride) * step;
  U32 even = first_words(key, first, uint32_t(stride)),
      odd = first_words(key, second, uint32_t(stride));
  for (int64_t i = 0; i < count; i += kStep, even += advance, odd += advance) {
    store(out + i,
          (mix_bits(even) >> (first & 1) * 16 & 0xffff) | mix_bits(odd) >> (second & 1) * 16 << 16);
  }
}

// Rounds two vectors of floats. The paths for x86 are shortcuts with the same results as the last
// line. `halves<true>` gives each float's upper 16 bits, and `halves<false>` its lower ones.
// `dropped > ~noise` is how 16-bit lanes test whether dropped + noise carries.
template <Type T, bool Saturate>
LOWP_INLINE void round_step(const char* in, const uint16_t* noise, char* out) {
  F32 a = load<F32>(in), b = load<F32>(in + sizeof a);
  if constexpr (Saturate) a = saturated<T>(a), b = saturated<T>(b);
#if LOWP_AVX512
  if constexpr (T == kBfloat16) {
    if (__builtin_expect(!_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q), true)) {
      const U16 codes = halves<true>(a, b);
      return store(out, halves<false>(a, b) > ~load<U16>(noise) ? codes + 1 : codes);
    }
  }
  if constexpr (T == kFloat16) {
    // If all are in float16's normal range, [2^-14, 2^16), each drops its 13 last bits. The test
    // reads a float's top bits, shifted to lose the sign.
    constexpr uint16_t least = bits_of_power(-14) >> 15, end = bits_of_power(16) >> 15;
    const U16 place = (halves<true>(a, b) << 1) - least;
    if (__builtin_expect(!differing_lanes(min(place, splat<U16>(uint16_t{end - least - 1})), place),
                         true)) {
      const U16 codes = U16(
          joined(floats_to_halves<_MM_FROUND_TO_ZERO>(a), floats_to_halves<_MM_FROUND_TO_ZERO>(b)));
      return store(out, halves<false>(a, b) << 3 > ~load<U16>(noise) ? codes + 1 : codes);
    }
  }
#endif
  const I32 first = load_extended<uint16_t>(noise),
            second = load_extended<uint16_t>(noise + kLanes);
#if LOWP_AVX512 || LOWP_AVX2
  if constexpr (T == kFloat16) {
    // Zeros, and the normal values that cannot overflow, take the noise in their 13 last bits. The
    // shift loses the sign, less 1 wraps a zero past `least`, and 0x7bff is the largest float16.
    const U32 x = U32(a) << 1, y = U32(b) << 1;
    constexpr uint32_t least = 2 * bits_of_power(-14),
                       most = 2 * uint32_t(float_bits(format_of(T), 0x7bff));
    if (__builtin_expect(!any((min(x - 1, y - 1) < least - 1) | (max(x, y) > most)), true)) {
      return store_floats<T, kTowardZero>(out, F32(I32(a) + (first >> 3)),
                                          F32(I32(b) + (second >> 3)));
    }
  }
#endif
  store_narrowed<Word<T>>(out, encode<T, kStochastic>(a, first), encode<T, kStochastic>(b, second));
}

template <Type T, bool Saturate>
void from_floats(const char* in, const uint16_t* noise, char* out, int64_t count) {
  for (; count >= kStep;
       count -= kStep, in += 4 * kStep, noise += kStep, out += size_of(T) * kStep) {
    prefetch<4 * kStep>(in);
    round_step<T, Saturate>(in, noise, out);
  }
  if (count == 0) return;
  char last[kStep * size_of(T)];
  round_step<T, Saturate>(Padded<4 * kStep>().fill(in, 4 * count), noise, last);
  memcpy(out, last, size_t(count * size_of(T)));
}

// Rounds doubles to the values of a narrower format, with no upper limit, and keeps them as
// doubles. `bits` is the noise at the top of a double's fraction. If a vector's values are all
// normal or zero in that format, adding the noise under the kept bits and truncating is enough.
void to_grid(const char* in, const uint32_t* noise, double* values, int64_t count, Spacings grid) {
  const F64 smallest_normal = splat<F64>(ldexp(1.0, grid.min_exponent));
  const double fraction = ldexp(1.0, -grid.fraction_bits);
  for (int64_t i = 0; i < count; i += kDoubleLanes) {
    prefetch<sizeof(F64)>(in + 8 * i);
    const F64 x = load<F64>(in + 8 * i);
    const U64 bits = __builtin_convertvector(load<Vector<uint32_t, kDoubleLanes>>(noise + i), U64)
                     << 20;
    if (!any(I32(~((magnitude(x) >= smallest_normal) | (x == 0))))) {
      const int dropped = 52 - grid.fraction_bits;
      store(values + i, (U64(x) + (bits >> grid.fraction_bits)) >> dropped << dropped);
      continue;
    }
    // Otherwise find the value `below`, and go up if the remainder and the noise make a spacing.
    // Adding `anchor` rounds to whole spacings, and `needed` is 1 less the noise as a fraction.
    // The cap of 2^200 keeps `anchor` finite, and is beyond any target's range. NaN passes through.
    const F64 size = min(splat<F64>(0x1p200), magnitude(x));
    const F64 spacing =
        max(F64(I64(size) & bit_cast<int64_t>(infinity())), smallest_normal) * fraction;
    const F64 anchor = spacing * 0x1p52, nearest = (size + anchor) - anchor;
    const F64 below = nearest > size ? nearest - spacing : nearest;
    const F64 needed = 2 - F64(bits | bit_cast<uint64_t>(1.0));
    F64 rounded = size - below >= needed * spacing ? below + spacing : below;
    if (!grid.has_zero) rounded = size > 0 ? max(rounded, smallest_normal) : rounded;
    store(values + i, x == x ? F64(I64(rounded) | (I64(x) & INT64_MIN)) : x);
  }
}

}  // namespace

void fill_stochastic(StochasticKernels& table) {
  table.make_noise = make_noise;
  table.to_grid = to_grid;
  const auto fill_target = [&](auto to) {
    table.from_floats[to][0] = from_floats<to, false>;
    table.from_floats[to][1] = from_floats<to, true>;
  };
  for_each_type(type_range<kFloat16, kLastFloat>(), fill_target);
  for_each_type(type_range<kFirstStored, kFloat4E2M1FN>(), fill_target);
}

}  // namespace lowp::LOWP_ISA
