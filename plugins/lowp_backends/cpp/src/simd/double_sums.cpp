// The vector loops that sum float64 terms or their squares, with each sum carried in two doubles.
// An Estimate is high + low, within `error` of the true sum, and a Tile holds one for each output
// (lane). add_with_error and product_error return exactly what a rounding lost. Tile::expand()
// readies a tile's low parts and errors. The unused Backoff is in every format's signature.
#include "simd/rows.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// Adds the four vectors at address(0) to address(3), and keeps a rigorous bound.
template <bool Squares>
struct Exactly {
  template <class Address>
  LOWP_INLINE static void add_four(Estimate<F64>& sum, Address address) {
    for (int i = 0; i < 4; ++i) {
      const F64 x = load<F64>(address(i));
      if constexpr (Squares) {
        const F64 square = x * x;
        const F64 lost = add_with_error(sum.high, square) + product_error(x, x, square);
        sum.low += lost;
        // The bound covers the two plain additions above. Underflow takes from a square less than
        // |x|, and far less than 2^-1000.
        const F64 underflow = min(magnitude(x), splat<F64>(0x1p-1000));
        sum.error += (magnitude(lost) + magnitude(sum.low)) * kUnitRoundoff + underflow;
      } else {
        sum.add(x);
      }
    }
  }
};

// The fast kernel, which keeps no bound. It errs by at most 3.5 ULP of the sum of the terms'
// magnitudes: a term is rounded twice in its group of four and once more if squared, each time by
// under one such ULP in all, and the final rounding adds a half. The worst input has every group
// round the same way, with the sum just under a power of two.
template <bool Squares>
struct Quickly {
  template <class Address>
  LOWP_INLINE static void add_four(Estimate<F64>& sum, Address address) {
    const auto term = [=](int i) {
      const F64 x = load<F64>(address(i));
      return Squares ? x * x : x;
    };
    sum.low += add_with_error(sum.high, (term(0) + term(1)) + (term(2) + term(3)));
  }
};

// Sums each contiguous run into its own lane. Two sums, a and b, hide the additions' latency. Runs
// have at most kLongestRun terms, so the low parts stay small and their plain additions harmless.
template <class Method>
void sum_runs(Runs runs, Tile& tile, int64_t lane, Backoff&) {
  constexpr int step = 8 * kDoubleLanes;
  tile.expand();
  for (int64_t run = 0; run < runs.count; ++run) {
    Estimate<F64> a{}, b{};
    const auto add = [&](const char* from) LOWP_LAMBDA {
      Method::add_four(a, [=](int i) { return from + size_t(i) * sizeof(F64); });
      Method::add_four(b, [=](int i) { return from + size_t(4 + i) * sizeof(F64); });
    };
    const char* in = runs.start + run * runs.stride;
    int64_t count = runs.length;
    for (; count >= step; count -= step, in += step * 8) prefetch<step * 8>(in), add(in);
    if (count) add(Padded<step * 8>().fill(in, count * 8));
    a.add(b);
    tile.set(lane + run, sum_all(a));
  }
}

// Adds element i of each row to lane i.
template <class Method>
void add_rows(const char* const source[kTileRows], Tile& tile, Backoff&) {
  tile.expand();
  for_each_step<kDoubleLanes, 8>(
      source, 0, tile.width, [&](const char* const* rows, int64_t offset, int64_t lane) {
        Estimate<F64> sum = load_estimates(tile, lane);
        for (int r = 0; r < kTileRows; r += 4) {
          Method::add_four(sum, [=](int i) { return rows[r + i] + offset; });
        }
        store_estimates(tile, lane, sum);
      });
}

template <class Method>
constexpr SumKernels kKernels = {sum_runs<Method>, add_rows<Method>};

}  // namespace

void fill_double_sums(ReduceKernels& table) {
  // The second index says whether the terms are squared.
  table.exact[kFloat64][0] = kKernels<Exactly<false>>;
  table.exact[kFloat64][1] = kKernels<Exactly<true>>;
  table.fast[kFloat64][0] = kKernels<Quickly<false>>;
  table.fast[kFloat64][1] = kKernels<Quickly<true>>;
}

}  // namespace lowp::LOWP_ISA
