// The vector loops of the norms. One pass sums a row's elements and squares (its moments). The next
// turns each x into t = (x - mean) * scale, and rounds y = t * weight + bias from an interval.
// Scaling (`row`) bounds the error of t by relative * |t| + shared, and `reach` is an interval's
// half-width. A step is kStep elements, or two vectors of floats. A result whose ends round
// differently is marked and tried again in double. If they still differ it is open: listed for the
// caller. Multiples of kUnitRoundoff count roundings, with some to spare. An Affine holds the
// weights, the biases and their slacks, which are the errors that they already have.
#include "simd/chunks.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// Sums start again after this many steps, so that no term is rounded more than 64 times.
constexpr int64_t kBlock = 32;

struct Moments {
  Doubles sums{}, squares{};

  template <bool Sums>
  LOWP_INLINE void add(Doubles x) {
    four_times([&](int n) LOWP_LAMBDA {
      if (Sums) sums.v[n] = add_aside(x.v[n], sums.v[n]);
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
                  [&](const char* from, int64_t) LOWP_LAMBDA {
                    prefetch<kStep * size_of(T)>(from);
                    block.add<Sums>(load_doubles<T, false>(from));
                  });
    sum += (block.sums.v[0] + block.sums.v[1]) + (block.sums.v[2] + block.sums.v[3]);
    squares +=
        (block.squares.v[0] + block.squares.v[1]) + (block.squares.v[2] + block.squares.v[3]);
  }
  return {{sum_lanes(sum), 0, 0}, {sum_lanes(squares), 0, 0}};
}

// The moments in two doubles, with error bounds. A float's square is exact in double.
template <Type T>
TwoSums twofold_moments(const char* in, int64_t count) {
  Estimate<F64> sum{}, squares{};
  read_steps<T>(in, count, 0, [&](const char* from, int64_t) LOWP_LAMBDA {
    for (const F64 x : load_doubles<T, false>(from).v) sum.add(x), squares.add(x * x);
  });
  return {sum_all(sum), sum_all(squares)};
}

// Adds each column's moments to `sums` and `squares`. `width` is a multiple of kStep.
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
      four_times([&](int n) LOWP_LAMBDA {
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
// adds another u. kShared is an allowance for the absolute error of t, which normalise() checks.
// The extra 0.1u covers errors of errors, and a `relative` of up to 2^-30.
constexpr double kShared = 0x1p-32, kUnfused = kFusesMultiplyAdd ? 0 : 2;
constexpr double kOfResult = (5.1 + kUnfused) * 0x1p-24, kOfBias = (3.1 + kUnfused) * 0x1p-24;

LOWP_INLINE Doubles load_step(const double* from) {
  return {load<F64>(from), load<F64>(from + kDoubleLanes), load<F64>(from + 2 * kDoubleLanes),
          load<F64>(from + 3 * kDoubleLanes)};
}

// Fills affine.floats: for each step its weights, its biases and the error that they bring, in the
// order of load_shuffled. The limits 2^60 and 2^120 keep products with the scale within float's
// normal range. In the error, 1.01 covers its own rounding and 2^-126 underflow. `ratio` is the
// most that t must be widened to cover a bias's error: its slack, and four roundings (2^-51).
template <Type T>
void prepare(Affine& affine, int64_t count) {
  F64 ratio{}, spoilt{};
  I64 is_extreme{}, has_biases{};
  for (int64_t i = 0; i < count; i += kStep) {
    Doubles parts[] = {load_step(affine.weights + i), load_step(affine.biases + i),
                       load_step(affine.slacks + i)};
    four_times([&](int n) LOWP_LAMBDA {
      const F64 weight = magnitude(parts[0].v[n]), bias = magnitude(parts[1].v[n]);
      const F64 slack = parts[2].v[n];
      store(affine.biases + i + n * kDoubleLanes, parts[1].v[n] += 0.0);  // An exact zero is +0.
      has_biases |= I64(bias + slack > 0);
      spoilt += (weight + bias) * 0;  // NaN if either is not finite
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
  affine.has_biases = any(I32(has_biases)), affine.ratio = 0;
  for (int i = 0; i < kDoubleLanes; ++i) affine.ratio = greater(affine.ratio, ratio[i]);
}

// Varying and Constant give the weight, the bias and the slack of an element, or of a vector of
// them.
struct Varying {
  const double *weights, *biases, *slacks;
  template <class V>
  LOWP_INLINE void get(int64_t i, V& weight, V& bias, V& slack) const {
    weight = load<V>(weights + i), bias = load<V>(biases + i), slack = load<V>(slacks + i);
  }
};

struct Constant {
  double the_weight, the_bias;
  template <class V>
  LOWP_INLINE void get(int64_t, V& weight, V& bias, V& slack) const {
    weight = splat<V>(the_weight), bias = splat<V>(the_bias + 0.0), slack = V{};
  }
};

// A result in double, and its own bound.
template <class V, class Parameters>
LOWP_INLINE Pair<V> evaluate(V x, int64_t i, const Scaling& row, const Parameters& parameters) {
  V weight, bias, slack;
  parameters.get(i, weight, bias, slack);
  const V product = (x - row.mean - row.mean_low) * row.scale * weight, y = product + bias;
  return {y, magnitude(product) * (row.relative + 6 * kUnitRoundoff) +
                 magnitude(weight) * row.shared + slack + magnitude(y) * (3 * kUnitRoundoff)};
}

// Runs `step` over the chunk. A step gives kMarkBits bits for each result, set if it is in doubt,
// and evaluate() retries those. With Constant parameters, the last step may overlap the one before.
template <Type T, class Parameters, class Step>
LOWP_INLINE int64_t run(const Chunk& chunk, const Scaling& row, const Parameters& parameters,
                        Step step) {
  int64_t open = 0;
  map_steps<T, std::is_same_v<Parameters, Constant>>(
      chunk, step, [&](int64_t first, uint32_t marked) {
        if (marked >> (kStep - 4) * kMarkBits<T> && marked & 15 && first + kStep <= chunk.count) {
          // Marks at both ends of a step suggest that it has many, so it is redone in vectors.
          Doubles lower = load_doubles<T, true>(chunk.in + first * size_of(T)), upper;
          four_times([&](int n) LOWP_LAMBDA {
            const auto [y, reach] = evaluate(lower.v[n], first + n * kDoubleLanes, row, parameters);
            lower.v[n] = y - reach, upper.v[n] = y + reach;
          });
          marked = store_between<T>(chunk.out + first * size_of(T), lower, upper);
        }
        for_each_mark<T>(first, marked, [&](int64_t i) {
          const auto [y, reach] = evaluate(load_one<T>(chunk.in, i), i, row, parameters);
          store_one<T>(chunk, i, y, reach, open);
        });
      });
  return open;
}

// A step that leaves every result to the try in double.
template <Type T>
LOWP_INLINE uint32_t mark_all(const char*, int64_t, char*) {
  return uint32_t((uint64_t{1} << kStep * kMarkBits<T>)-1);
}

// Tries a step in float. y(x, n) is the result for vector n of the step, and errs by at most
// of_result * |y| + floor(n). For float32 this is the fast kernel, which checks nothing.
template <Type T, class Result, class Floor>
LOWP_INLINE uint32_t try_floats(const char* in, char* out, double of_result, Result y,
                                Floor floor) {
  Pair<F32> x = load_shuffled<T>(in);
  const F32 a = y(x.first, 0), b = y(x.second, 1);
  if constexpr (T == kFloat32) {
    return store_floats<T>(out, a, b), 0;
  } else {
    const F32 relative = splat<F32>(float(of_result));
    const F32 near_a = multiply_add(absolute(a), relative, floor(0));
    const F32 near_b = multiply_add(absolute(b), relative, floor(1));
    const U16 codes = nearest_codes<T>(a - near_a, b - near_b);
    store(out, codes);
    return marks(codes, nearest_codes<T>(a + near_a, b + near_b));
  }
}

// ends(x, n) gives two doubles on either side of the result.
template <class Ends>
LOWP_INLINE uint32_t try_doubles(const char* in, char* out, Ends ends) {
  Doubles one = load_doubles<kFloat32, true>(in), other;
  four_times([&](int n) LOWP_LAMBDA {
    Pair<F64> interval = ends(one.v[n], n);
    one.v[n] = interval.first, other.v[n] = interval.second;
  });
  return store_between<kFloat32>(out, one, other);
}

// Normalises a chunk with a weight and a bias for each element, and returns how many are open.
// 16-bit formats are tried in float, and float32 in double unless `fast`. In suits_floats, the
// 2^-45 covers the roundings of `shift`, the part of the mean that a float drops.
template <Type T>
int64_t normalise(const Chunk& chunk, const Scaling& row, const Affine& affine, int64_t first,
                  bool fast) {
  const Varying given{affine.weights + first, affine.biases + first, affine.slacks + first};
  const bool suits_floats = affine.suits_floats && row.relative <= 0x1p-30 && row.scale > 0x1p-60 &&
                            row.scale < 0x1p60 &&
                            row.shared + 0x1p-45 * fabs(row.mean) * row.scale < 0.9 * kShared;
  if (T == kFloat32 && !(suits_floats && fast)) {
    // One bound on t serves the whole row. It is wide enough to outlast the rounding of y.
    const double shift = -(row.mean + row.mean_low) * row.scale;
    const double reach = (row.relative + 8 * kUnitRoundoff) * row.largest + row.shared +
                         8 * kUnitRoundoff * fabs(shift) + affine.ratio;
    const F64 scale = splat<F64>(row.scale), less = splat<F64>(shift - reach),
              more = splat<F64>(shift + reach);
    return run<T>(chunk, row, given, [=](const char* in, int64_t i, char* out) LOWP_LAMBDA {
      return try_doubles(in, out, [=](F64 x, int n) LOWP_LAMBDA {
        F64 weight, bias, unused;
        given.get(i + n * kDoubleLanes, weight, bias, unused);
        return Pair<F64>{multiply_add(multiply_add(x, scale, less), weight, bias),
                         multiply_add(multiply_add(x, scale, more), weight, bias)};
      });
    });
  }
  if (!suits_floats) return run<T>(chunk, row, given, mark_all<T>);

  const float mean = float(row.mean), *const floats = affine.floats + 3 * first;
  const F32 scale = splat<F32>(float(row.scale));
  const F32 shift = splat<F32>(float((mean - row.mean - row.mean_low) * row.scale));
  // Parts 0 and 1 of a step are its weights, 2 and 3 its biases, and 4 and 5 their errors.
  const auto part = [=](int64_t i, int n)
                        LOWP_LAMBDA { return load<F32>(floats + 3 * i + n * kLanes); };
  const auto run_floats = [&](auto y) LOWP_LAMBDA {
    return run<T>(chunk, row, given, [=](const char* in, int64_t i, char* out) LOWP_LAMBDA {
      return try_floats<T>(
          in, out, kOfResult,
          [=](F32 x, int n) LOWP_LAMBDA { return y(x, part(i, n), part(i, 2 + n)); },
          [=](int n) LOWP_LAMBDA { return part(i, 4 + n); });
    });
  };
  const bool is_centred = row.mean == 0 && row.shared == 0;
  if (is_centred && row.scale == 1) {
    return run_floats([](F32 x, F32 weight, F32 bias)
                          LOWP_LAMBDA { return multiply_add(x, weight, bias); });
  }
  // In the next two formulas the scale is multiplied by the weight first, as t alone might
  // underflow.
  if constexpr (T == kFloat32) {
    return run_floats([=](F32 x, F32 weight, F32 bias) LOWP_LAMBDA {
      return multiply_add(x - mean, scale * weight, multiply_add(shift, weight, bias));
    });
  } else {
    if (kFusesMultiplyAdd && is_centred && !affine.has_biases) {
      // Only three roundings are made, so store_near can mark by the distance from a midpoint.
      return run<T>(chunk, row, given, [=](const char* in, int64_t i, char* out) LOWP_LAMBDA {
        Pair<F32> x = load_shuffled<T>(in);
        return store_near<T>(out, multiply_add(x.first, scale * part(i, 0), F32{}),
                             multiply_add(x.second, scale * part(i, 1), F32{}));
      });
    }
    return run_floats([=](F32 x, F32 weight, F32 bias) LOWP_LAMBDA {
      return multiply_add(multiply_add(x - mean, scale, shift), weight, bias);
    });
  }
}

// As normalise(), for elements that share one weight and bias, as a channel's plane does. Folded
// takes the mean and scale into those two: y = x * weight + bias, within relative * |x * weight| +
// slack. folds_well() says that the mean is too small for the two terms to cancel badly in float.
template <Type T>
int64_t normalise_plane(const Chunk& chunk, const Scaling& row, double weight, double bias,
                        bool fast) {
  const Constant given{weight, bias};
  const Folded folded(row, weight, bias);
  const double size = fabs(folded.weight);
  const bool suits_floats = folded.relative <= 0x1p-30 && (size > 0x1p-120 || size == 0) &&
                            size < 0x1p120 && fabs(folded.bias) < 0x1p120;
  if (T == kFloat32 && !(suits_floats && fast && row.folds_well())) {
    const double product = fabs(weight) * row.largest + fabs(row.mean) * size;
    const double reach = (folded.relative + 4 * kUnitRoundoff) * product + folded.slack +
                         4 * kUnitRoundoff * fabs(folded.bias);
    const F64 factor = splat<F64>(folded.weight), less = splat<F64>(folded.bias - reach),
              more = splat<F64>(folded.bias + reach);
    return run<T>(chunk, row, given, [=](const char* in, int64_t, char* out) LOWP_LAMBDA {
      return try_doubles(in, out, [=](F64 x, int) LOWP_LAMBDA {
        return Pair<F64>{multiply_add(x, factor, less), multiply_add(x, factor, more)};
      });
    });
  }
  if (!suits_floats) return run<T>(chunk, row, given, mark_all<T>);
  // Here only the weight, the bias and the result are rounded, so the bound is 2u |y| and u |bias|
  // less than kOfResult and kOfBias allow.
  const F32 factor = splat<F32>(float(folded.weight)), added = splat<F32>(float(folded.bias));
  const F32 floor =
      splat<F32>(float(fabs(folded.bias) * (kOfBias - 0x1p-24) + 1.01 * folded.slack + 0x1p-126));
  return run<T>(chunk, row, given, [=](const char* in, int64_t, char* out) LOWP_LAMBDA {
    return try_floats<T>(
        in, out, kOfResult - 0x1p-23,
        [=](F32 x, int) LOWP_LAMBDA { return multiply_add(x, factor, added); },
        [=](int) LOWP_LAMBDA { return floor; });
  });
}

}  // namespace

void fill_norms(LayerKernels& table) {
  for_each_type(LayerTypes(), [&](auto type) {
    NormKernels& norms = table.norms[type];
    norms.moments[0] = moments<type, false>, norms.moments[1] = moments<type, true>;
    norms.twofold_moments = twofold_moments<type>, norms.add_columns = add_columns<type>;
    norms.prepare = prepare<type>;
    norms.normalise = normalise<type>, norms.normalise_plane = normalise_plane<type>;
  });
}

}  // namespace lowp::LOWP_ISA
