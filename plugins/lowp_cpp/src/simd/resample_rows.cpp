// Rows into and out of resampling's arithmetic.
#include "simd/codec.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

constexpr int kStep = 2 * kLanes;

template <class Number>
LOWP_INLINE void store_as(void* out, F32 x) {
  if (sizeof(Number) == 4) return store(out, x);
  Pair<F64> wide = to_doubles(x);
  store(out, wide.first), store(static_cast<char*>(out) + sizeof x, wide.second);
}

template <Type T, bool Absolute, class Number>
LOWP_INLINE void widen(const char* in, char* out) {
  for (int i = 0; i < kStep; i += kLanes) {
    const F32 x = load_floats<T>(in + i * size_of(T));
    store_as<Number>(out + i * int(sizeof(Number)), Absolute ? F32(I32(x) & INT32_MAX) : x);
  }
}

template <Type T, class Number, int Block = greater(32, 4 * kLanes)>
void combine_inputs(const void* const* rows, const double* weights, int count, int64_t length,
                    int64_t ahead, Number* out) {
  if (Block > 32 && length < Block)
    return combine_inputs<T, Number, 32>(rows, weights, count, length, ahead, out);
  constexpr int block = Block, pairs = block / kStep;
  float factors[kMostInputRows];
  for (int r = 0; r < count; ++r) factors[r] = float(weights[r]);
  for (int64_t next = 0; next < length; next += block) {
    const int64_t i = lesser(next, length - block);
    Pair<F32> sums[pairs] = {};
    for (int r = 0; r < count; ++r) {
      const char* in = static_cast<const char*>(rows[r]) + i * size_of(T);
      prefetch<block * size_of(T)>(in, ahead);
      const F32 factor = splat<F32>(factors[r]);
      for (int p = 0; p < pairs; ++p) {
        Pair<F32> x = load_shuffled<T>(in + p * kStep * size_of(T));
        sums[p].first = multiply_add(x.first, factor, sums[p].first);
        sums[p].second = multiply_add(x.second, factor, sums[p].second);
      }
    }
    for (int p = 0; p < pairs; ++p) {
      Pair<F32> sum = in_order<T>(sums[p]);
      store_as<Number>(out + i + p * kStep, sum.first);
      store_as<Number>(out + i + p * kStep + kLanes, sum.second);
    }
  }
}

// kLanes floats that round to T as the doubles at(i) and at(i + kDoubleLanes) would.
template <Type T, class At>
LOWP_INLINE F32 narrow(At at, int64_t i) {
  if (T == kFloat32) return to_floats(at(i), at(i + kDoubleLanes));
  return to_floats(to_odd_13(at(i)), to_odd_13(at(i + kDoubleLanes)));
}

template <Type T, class At>
LOWP_INLINE void round_step(At at, int64_t i, char* out) {
  store_floats<T>(out, narrow<T>(at, i), narrow<T>(at, i + kLanes));
}

// Calls step(i, out) to fill the row. A last, partial step overlaps the one before if it can.
template <Type T, class Step>
LOWP_INLINE void fill_row(int64_t count, char* out, Step step) {
  if (count < kStep) {
    char whole[kStep * size_of(T)];
    step(0, whole);
    memcpy(out, whole, size_t(count * size_of(T)));
    return;
  }
  for (int64_t i = 0; i < count - kStep; i += kStep) step(i, out + i * size_of(T));
  step(count - kStep, out + (count - kStep) * size_of(T));
}

template <Type T>
void store_exact(const double* sums, int64_t count, const double* divisors, double divisor,
                 char* out) {
  const auto store_all = [=](auto at) __attribute__((always_inline)) {
    fill_row<T>(count, out, [=](int64_t i, char* to) __attribute__((always_inline)) {
      round_step<T>(at, i, to);
    });
  };
  if (!divisors) return store_all([=](int64_t i) { return load<F64>(sums + i); });
  store_all([=](int64_t i) { return load<F64>(sums + i) / (load<F64>(divisors + i) * divisor); });
}

template <Type T>
int64_t store_bounded(const double* sums, int64_t count, const double* sizes, double error,
                      char* out, int32_t* undecided) {
  constexpr int size = size_of(T);
  int64_t open = 0, done = 0;
  // An infinite size comes from a term that is not finite, and the sum is then right as it is.
  const auto reach = [=](int64_t i) {
    if (T == kUint8) return splat<F64>(error);
    return min(load<F64>(sizes + i) * error, splat<F64>(0x1p1000));
  };
  fill_row<T>(count, out, [&](int64_t i, char* to) __attribute__((always_inline)) {
    char lower[kStep * size], upper[kStep * size];
    round_step<T>([=](int64_t j) { return load<F64>(sums + j) - reach(j); }, i, lower);
    round_step<T>([=](int64_t j) { return load<F64>(sums + j) + reach(j); }, i, upper);
    memcpy(to, upper, sizeof upper);
    uint64_t differ = 0;
    for (size_t at = 0; at < sizeof upper; at += 8) {
      differ |= load<uint64_t>(lower + at) ^ load<uint64_t>(upper + at);
    }
    const int64_t end = lesser(i + kStep, count);
    for (int64_t j = greater(i, done); differ && j < end; ++j) {
      if (memcmp(lower + (j - i) * size, upper + (j - i) * size, size))
        undecided[open++] = int32_t(j);
    }
    done = end;
  });
  return open;
}

// The ends of an interval whose inside holds the truth may break a tie either way. A uint8 is yet
// to be clamped.
template <Type T>
LOWP_INLINE I32 encode_end(F32 x) {
  if constexpr (T == kBfloat16) return I32((U32(x) + 0x8000) >> 16);
  if constexpr (T == kUint8) return I32(x + 0x1.8p23f) - I32(splat<F32>(0x1.8p23f));
  return encode<T, kNearestEven>(x);
}

template <Type T>
int64_t store_floats_bounded(const float* sums, int64_t count, float error, char* out,
                             int32_t* undecided) {
  // Which steps have an open lane cannot be predicted, so they are noted with no branch.
  struct Open {
    int32_t start;
    uint32_t lanes;
  } steps[64];
  int64_t open = 0, noted = 0, done = 0;
  const auto list = [&] {
    for (int64_t n = 0; n < noted; ++n) {
      for (uint32_t lanes = steps[n].lanes; lanes; lanes &= lanes - 1) {
        const int32_t i = steps[n].start + __builtin_ctz(lanes);
        if (i >= done && i < count) undecided[open++] = i, done = i + 1;
      }
    }
    noted = 0;
  };
  fill_row<T>(count, out, [&](int64_t i, char* to) __attribute__((always_inline)) {
    const F32 a = load<F32>(sums + i), b = load<F32>(sums + i + kLanes);
    const I32 first = encode_end<T>(a + error), second = encode_end<T>(b + error);
    const auto clamped = [](I32 code) {
      return T == kUint8 ? min(max(code, I32{}), splat<I32>(255)) : code;
    };
    store_narrowed<Word<T>>(to, clamped(first), clamped(second));
    const uint32_t lanes = lane_bits(first != encode_end<T>(a - error)) |
                           lane_bits(second != encode_end<T>(b - error)) << kLanes;
    steps[noted] = {int32_t(i), lanes};
    noted += lanes != 0;
    if (noted == 64) list();
  });
  list();
  return open;
}

template <Type T, class Number>
void fill_inputs(PassKernels<Number>& table) {
  table.widen[T][0] = convert<kStep, size_of(T), sizeof(Number), widen<T, false, Number>>;
  table.widen[T][1] = convert<kStep, size_of(T), sizeof(Number), widen<T, true, Number>>;
  table.combine_inputs[T] = combine_inputs<T, Number>;
}

template <Type T>
void fill_type(ResampleKernels& table) {
  fill_inputs<T>(table.in_float), fill_inputs<T>(table.in_double);
  table.store_exact[T] = store_exact<T>;
  table.store_bounded[T] = store_bounded<T>;
  if constexpr (T != kFloat32) table.store_floats_bounded[T] = store_floats_bounded<T>;
  if constexpr (size_of(T) == 2) table.largest_magnitude[T] = largest_magnitude<T>;
}

}  // namespace

void fill_resample_rows(ResampleKernels& table) {
  fill_type<kFloat32>(table), fill_type<kFloat16>(table);
  fill_type<kBfloat16>(table), fill_type<kUint8>(table);
}

}  // namespace lowp::LOWP_ISA
