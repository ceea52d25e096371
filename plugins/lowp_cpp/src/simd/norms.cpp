// The passes of the norms over a row: its moments, and then its results.
#include "simd/chunks.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// Sums start again after this many steps, so that no term is rounded more than 64 times.
constexpr int64_t kBlock = 32;

struct Moments {
  Doubles sums{}, squares{};

  template <bool Sums>
  LOWP_INLINE void add(const Doubles& x) {
    four_times([&](int n) __attribute__((always_inline)) {
      if (Sums) sums.v[n] += x.v[n];
      squares.v[n] = multiply_add(x.v[n], x.v[n], squares.v[n]);
    });
  }
};

template <Type T, bool Sums>
TwoSums moments(const char* in, int64_t count) {
  F64 sum{}, squares{};
  for (int64_t first = 0; first < count; first += kBlock * kStep) {
    Moments block;
    read_steps<T>(in + first * size_of(T), lesser(kBlock * kStep, count - first), 0,
                  [&](const char* from, int64_t) __attribute__((always_inline)) {
                    prefetch<kStep * size_of(T)>(from);
                    block.add<Sums>(load_doubles<T, false>(from));
                  });
    sum += (block.sums.v[0] + block.sums.v[1]) + (block.sums.v[2] + block.sums.v[3]);
    squares +=
        (block.squares.v[0] + block.squares.v[1]) + (block.squares.v[2] + block.squares.v[3]);
  }
  return {{sum_lanes(sum), 0, 0}, {sum_lanes(squares), 0, 0}};
}

template <Type T>
TwoSums twofold_moments(const char* in, int64_t count) {
  Estimate<F64> sum{}, squares{};
  read_steps<T>(in, count, 0, [&](const char* from, int64_t) __attribute__((always_inline)) {
    for (const F64 x : load_doubles<T, false>(from).v) sum.add(x), squares.add(x * x);
  });
  return {sum_all(sum), sum_all(squares)};
}

template <Type T>
void add_columns(const char* in, int64_t rows, int64_t width, double* sums, double* squares) {
  for (int64_t first = 0; first < rows; first += kBlock) {
    for (int64_t i = 0; i < width; i += kStep) {
      Moments block;
      for (int64_t row = first; row < lesser(rows, first + kBlock); ++row) {
        const char* const from = in + (row * width + i) * size_of(T);
        prefetch<kStep * size_of(T)>(from, kBlock * width * size_of(T));
        block.add<true>(load_doubles<T, true>(from));
      }
      four_times([&](int n) __attribute__((always_inline)) {
        const int64_t at = i + n * kDoubleLanes;
        store(sums + at, load<F64>(sums + at) + block.sums.v[n]);
        store(squares + at, load<F64>(squares + at) + block.squares.v[n]);
      });
    }
  }
}

// In float, t errs by 3u |t| + kShared, with u = 2^-24: one u each for the difference, the scale
// and the sum. As |t * weight| <= |y| + |bias|, y then errs by 4u |y| + 3u |bias| + kShared
// |weight|, and an end of its interval by u |y| more. Without a fused multiply-add, each product
// adds another u.
constexpr double kShared = 0x1p-32, kUnfused = kFusesMultiplyAdd ? 0 : 2;
constexpr double kOfResult = (5.1 + kUnfused) * 0x1p-24, kOfBias = (3.1 + kUnfused) * 0x1p-24;

constexpr int even_lane(int i) { return 2 * i; }
constexpr int odd_lane(int i) { return 2 * i + 1; }

LOWP_INLINE Doubles load_step(const double* from) {
  return {load<F64>(from), load<F64>(from + kDoubleLanes), load<F64>(from + 2 * kDoubleLanes),
          load<F64>(from + 3 * kDoubleLanes)};
}

// Each step gets its weights, its biases and the part of the error that they bring, as floats in
// the order of load_shuffled.
template <Type T>
void prepare(Affine& affine, int64_t count) {
  F64 ratio{}, spoilt{};
  I64 is_extreme{};
  for (int64_t i = 0; i < count; i += kStep) {
    Doubles parts[] = {load_step(affine.weights + i), load_step(affine.biases + i),
                       load_step(affine.slacks + i)};
    four_times([&](int n) __attribute__((always_inline)) {
      const F64 weight = magnitude(parts[0].v[n]), bias = magnitude(parts[1].v[n]);
      const F64 slack = parts[2].v[n];
      spoilt += (weight + bias) * 0;
      is_extreme |=
          I64(weight > 0x1p60) | I64(bias > 0x1p120) | (I64(weight < 0x1p-60) & I64(weight > 0));
      if (T == kFloat32) ratio = max(weight > 0 ? (bias * 0x1p-51 + slack) / weight : F64{}, ratio);
      parts[2].v[n] = bias * kOfBias + weight * kShared + slack * 1.01 + 0x1p-126;
    });
    for (int part = 0; part < 3; ++part) {
      const F32 a = narrow<kFloat32>(parts[part], 0), b = narrow<kFloat32>(parts[part], kLanes);
      float* const to = affine.floats + 3 * i + part * kStep;
      store(to, T == kBfloat16 ? shuffle<even_lane>(a, b) : a);
      store(to + kLanes, T == kBfloat16 ? shuffle<odd_lane>(a, b) : b);
    }
  }
  affine.is_finite = sum_lanes(spoilt) == 0, affine.suits_floats = !any(I32(is_extreme));
  affine.ratio = 0;
  for (int i = 0; i < kDoubleLanes; ++i) affine.ratio = greater(affine.ratio, ratio[i]);
}

// The second try at a step: in double, with each element's own bound.
template <Type T>
__attribute__((noinline)) uint32_t retry(const char* in, const Scaling& row, const Affine& affine,
                                         int64_t at, char* out) {
  Doubles lower = load_doubles<T, true>(in), upper;
  const double relative = row.relative + 6 * kUnitRoundoff;
  four_times([&](int n) __attribute__((always_inline)) {
    const int64_t i = at + n * kDoubleLanes;
    const F64 weight = load<F64>(affine.weights + i);
    const F64 product = (lower.v[n] - row.mean - row.mean_low) * row.scale * weight;
    const F64 y = product + load<F64>(affine.biases + i) + 0.0;
    const F64 reach = magnitude(product) * relative + magnitude(weight) * row.shared +
                      load<F64>(affine.slacks + i) + magnitude(y) * (3 * kUnitRoundoff);
    lower.v[n] = y - reach, upper.v[n] = y + reach;
  });
  return store_between<T>(out, lower, upper);
}

// One bound on t serves the whole row. It is wide enough to outlast the rounding of y.
int64_t try_doubles(const Chunk& chunk, const Scaling& row, const Affine& affine, int64_t first) {
  const double shift = -(row.mean + row.mean_low) * row.scale;
  const double reach = (row.relative + 8 * kUnitRoundoff) * row.largest + row.shared +
                       8 * kUnitRoundoff * fabs(shift) + affine.ratio;
  const F64 scale = splat<F64>(row.scale);
  const F64 less = splat<F64>(shift - reach), more = splat<F64>(shift + reach);
  const double *const weights = affine.weights, *const biases = affine.biases;
  const int64_t stride = affine.stride;
  return map_steps<kFloat32>(
      chunk, [&](const char* in, int64_t i, char* out) __attribute__((always_inline)) {
        const int64_t at = (first + i) * stride;
        const Doubles x = load_doubles<kFloat32, true>(in);
        const Doubles weight = load_step(weights + at), bias = load_step(biases + at);
        Doubles one, other;
        four_times([&](int n) __attribute__((always_inline)) {
          one.v[n] = multiply_add(multiply_add(x.v[n], scale, less), weight.v[n], bias.v[n]);
          other.v[n] = multiply_add(multiply_add(x.v[n], scale, more), weight.v[n], bias.v[n]);
        });
        if (__builtin_expect(!store_between<kFloat32>(out, one, other), true)) return 0u;
        return retry<kFloat32>(in, row, affine, at, out);
      });
}

// For float32 this is the fast kernel, which checks nothing.
template <Type T>
int64_t try_floats(const Chunk& chunk, const Scaling& row, const Affine& affine, int64_t first) {
  const float mean = float(row.mean);
  const F32 scale = splat<F32>(float(row.scale));
  const F32 shift = splat<F32>(float((mean - row.mean - row.mean_low) * row.scale));
  const float* const floats = affine.floats;
  const int64_t stride = affine.stride;
  return map_steps<T>(chunk, [&](const char* in, int64_t i,
                                 char* out) __attribute__((always_inline)) {
    const int64_t at = (first + i) * stride;
    const auto part = [=](int n) __attribute__((always_inline)) {
      return load<F32>(floats + 3 * at + n * kLanes);
    };
    const Pair<F32> x = load_shuffled<T>(in);
    if constexpr (T == kFloat32) {
      // The weight comes first, as t alone might underflow.
      store_floats<T>(
          out, multiply_add(x.first - mean, scale * part(0), multiply_add(shift, part(0), part(2))),
          multiply_add(x.second - mean, scale * part(1), multiply_add(shift, part(1), part(3))));
      return 0u;
    } else {
      const F32 a = multiply_add(multiply_add(x.first - mean, scale, shift), part(0), part(2));
      const F32 b = multiply_add(multiply_add(x.second - mean, scale, shift), part(1), part(3));
      const F32 relative = splat<F32>(float(kOfResult));
      const F32 near_a = multiply_add(F32(I32(a) & INT32_MAX), relative, part(4));
      const F32 near_b = multiply_add(F32(I32(b) & INT32_MAX), relative, part(5));
      const U16 codes = nearest_codes<T>(a - near_a, b - near_b);
      store(out, codes);
      const U16 others = nearest_codes<T>(a + near_a, b + near_b);
      if (__builtin_expect(!differing_lanes(codes, others), true)) return 0u;
      return retry<T>(in, row, affine, at, out);
    }
  });
}

template <Type T>
int64_t normalise(const Chunk& chunk, const Scaling& row, const Affine& affine, int64_t first,
                  bool fast) {
  const bool suits_floats = affine.suits_floats && row.relative <= 0x1p-30 && row.scale > 0x1p-60 &&
                            row.scale < 0x1p60 &&
                            row.shared + 0x1p-45 * fabs(row.mean) * row.scale < 0.9 * kShared;
  if (suits_floats && (fast || T != kFloat32)) return try_floats<T>(chunk, row, affine, first);
  if (T == kFloat32) return try_doubles(chunk, row, affine, first);
  return map_steps<T>(chunk, [&](const char* in, int64_t i, char* out) {
    return retry<T>(in, row, affine, (first + i) * affine.stride, out);
  });
}

template <Type T>
constexpr NormKernels kNorms = {{moments<T, false>, moments<T, true>},
                                twofold_moments<T>,
                                add_columns<T>,
                                prepare<T>,
                                normalise<T>};

}  // namespace

void fill_norms(LayerKernels& table) {
  table.norms[kFloat32] = kNorms<kFloat32>, table.norms[kFloat16] = kNorms<kFloat16>;
  table.norms[kBfloat16] = kNorms<kBfloat16>;
}

}  // namespace lowp::LOWP_ISA
