#include <algorithm>

#include "cast.h"
#include "resample/grid.h"
#include "runtime/pool.h"

namespace lowp {
namespace {

// One output's weights over a common denominator: the product of the distinct ones.
struct Weights {
  void assign(const Taps& taps, int64_t output) {
    begin = taps.first[size_t(output)];
    count = size_t(taps.first[size_t(output) + 1] - begin);
    distinct.clear();
    for (size_t t = 0; t < count; ++t) {
      const Int128 below = taps.denominator(output, begin + int64_t(t));
      if (std::find(distinct.begin(), distinct.end(), below) == distinct.end()) {
        distinct.push_back(below);
      }
    }
    if (values.size() < count) values.resize(count);
    scale(denominator, 1, 0);
    for (size_t t = 0; t < count; ++t) {
      scale(values[t], taps.numerator[size_t(begin) + t],
            taps.denominator(output, begin + int64_t(t)));
    }
  }

  void scale(Big& result, Int128 value, Int128 skipped) {
    result.assign(value);
    for (Int128 below : distinct) {
      if (below == skipped) continue;
      factor.assign(below);
      product.assign_product(result, factor);
      std::swap(result, product);
    }
  }

  int64_t begin;
  size_t count;
  std::vector<Big> values;
  std::vector<Int128> distinct;
  Big denominator, factor, product;
};

struct Numbers {
  Weights depth, height, width;
  Big total, line, term, factor;
  std::vector<char> codes;
  std::vector<double> values;
};

uint64_t round_to_uint8(Real x) {
  // Scaled so that 1 is the smallest subnormal double, whose code is then the rounded value.
  x.exponent -= 1074;
  return x.negative ? 0 : lesser<uint64_t>(round_to(format_of(kFloat64), x), 255);
}

}  // namespace

void settle_element(const Grid& grid, int64_t row, int64_t column, int64_t channel) {
  Numbers& n = scratch<Numbers>();
  const Type type = grid.images.type;
  const size_t size = size_t(size_of(type));
  const Grid::Position at = grid.locate(row);
  n.depth.assign(grid.depth, int64_t(at.z));
  n.height.assign(grid.height, int64_t(at.y));
  n.width.assign(grid.width, column);
  const int64_t* columns = grid.width.index.data() + n.width.begin;
  const Int128* across = grid.width.numerator.data() + n.width.begin;
  n.codes.resize(n.width.count * size + 1), n.values.resize(n.width.count + 1);

  // The total is in units of 2^unit, which falls as smaller terms arrive.
  constexpr int kUnset = 2000;
  int unit = kUnset;
  double special = 0;
  const Converter widen(type, kFloat64);
  n.total.assign(0);
  grid.for_each_source(at, [&](int64_t source, int64_t d, int64_t h) {
    for (size_t t = 0; t < n.width.count; ++t) {
      copy_strided(grid.input(source, columns[t]) + size_t(channel) * size, 0, &n.codes[t * size], 0,
                   1, int(size));
    }
    widen(n.codes.data(), n.values.data(), int64_t(n.width.count));
    const bool flips = (grid.depth.numerator[size_t(d)] < 0) != (grid.height.numerator[size_t(h)] < 0);
    n.line.assign(0);
    for (size_t t = 0; t < n.width.count; ++t) {
      const double x = n.values[t];
      if (!isfinite(x)) special += flips != (across[t] < 0) ? -x : x;
      if (!isfinite(x) || x == 0) continue;
      int exponent;
      int64_t digits = int64_t(frexp(x, &exponent) * 0x1p53);
      const int zeros = __builtin_ctzll(uint64_t(digits));
      digits >>= zeros, exponent += zeros - 53;
      if (exponent < unit) {
        n.total.shift_left(unit - exponent), n.line.shift_left(unit - exponent);
        unit = exponent;
      }
      n.factor.assign(digits);
      n.term.assign_product(n.factor, n.width.values[t]);
      n.term.shift_left(exponent - unit);
      n.line.add(n.term);
    }
    n.factor.assign_product(n.depth.values[size_t(d - n.depth.begin)],
                            n.height.values[size_t(h - n.height.begin)]);
    n.term.assign_product(n.line, n.factor);
    n.total.add(n.term);
  });

  n.factor.assign_product(n.depth.denominator, n.height.denominator);
  n.line.assign_product(n.factor, n.width.denominator);
  const Real result = n.total.over(n.line, unit, n.term);
  const uint64_t code = type == kUint8  ? round_to_uint8(result)
                        : special != 0 ? code_of_special(format_of(type), special)
                                       : round_to(format_of(type), result);
  store_code(grid.output(row, column) + size_t(channel) * size, code, type);
}

}  // namespace lowp
