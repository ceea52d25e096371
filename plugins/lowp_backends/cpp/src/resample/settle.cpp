// Interpolation's last stage: computes one element exactly, as a fraction of integers, and rounds
// it. 128 bits mostly suffice, and otherwise it uses Big, an integer of any length. Real is an
// unrounded result, and Dyadic splits a double into an odd integer and a power of two. Along each
// axis, output i has the taps first[i] up to first[i + 1], whose weights are fractions. They share
// one denominator, except in the backward pass (`transposed`). An input's weight is the product of
// its three axes' weights.
#include <algorithm>
#include <numeric>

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

  // Sets `result` to `value` times every distinct denominator but `skipped`.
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

// A thread's scratch, which is kept so that an element seldom allocates.
struct Numbers {
  Weights depth, height, width;
  Big total, line, term, factor;
  std::vector<char> codes;
  std::vector<double> values;
  std::vector<Int128> small[3];
};

// One element's inputs, row by row. for_each_source() gives a row, and its depth and height taps.
class Element {
 public:
  Element(const Grid& grid, int64_t row, int64_t column, int64_t channel)
      : grid_(grid), at_(grid.locate(row)), column_(column), space_(scratch<Numbers>()) {
    const int size = size_of(grid.images.type);
    const int64_t first = grid.width.first[size_t(column)];
    columns_ = grid.width.first[size_t(column) + 1] - first;
    const int64_t count = grid.depth.count(at_.z) * grid.height.count(at_.y) * columns_;
    space_.codes.resize(size_t(count * size) + 1), space_.values.resize(size_t(count));
    char* code = space_.codes.data();
    with_word(size, [&](auto word) {
      grid.for_each_source(at_, [&](int64_t source, int64_t, int64_t) {
        const char* in = grid.input(source, 0) + channel * size;
        const int64_t* index = grid.width.index.data() + first;
        const int64_t pixel = grid.images.channels * size, length = columns_;
        char* const line = code;
        for (int64_t t = 0; t < length; ++t) {
          memcpy(line + size_t(t) * sizeof word, in + index[t] * pixel, sizeof word);
        }
        code += length * size;
      });
    });
    if (count)
      Converter(grid.images.type, kFloat64)(space_.codes.data(), space_.values.data(), count);
    if (grid.images.type == kUint8) {
      unit_ = 0, largest_ = 255;
      return;
    }
    for (double x : space_.values) {
      if (!isfinite(x)) has_special_ = true;
      if (!isfinite(x) || x == 0) continue;
      unit_ = lesser(unit_, Dyadic(x).exponent), largest_ = greater(largest_, fabs(x));
    }
  }

  bool has_special() const { return has_special_; }

  // The sum of the terms that are not finite. No weight is zero, so only the weights' signs matter.
  double special() const {
    const Int128* across = grid_.width.numerator.data() + grid_.width.first[size_t(column_)];
    const double* x = space_.values.data();
    double sum = 0;
    grid_.for_each_source(at_, [&](int64_t, int64_t d, int64_t h) {
      const bool flips =
          (grid_.depth.numerator[size_t(d)] < 0) != (grid_.height.numerator[size_t(h)] < 0);
      for (int64_t t = 0; t < columns_; ++t, ++x) {
        if (!isfinite(*x)) sum += flips != (across[t] < 0) ? -*x : *x;
      }
    });
    return sum;
  }

  Real value() const {
    Real result{};
    return largest_ == 0 || in_128_bits(result) ? result : in_any_length();
  }

 private:
  // Puts the weights over their least common denominator and returns it, or 0 if it reaches 2^60,
  // which is near the limit of int64_t.
  static int64_t common_weights(const Taps& taps, size_t output, std::vector<Int128>& weights) {
    const int64_t begin = taps.first[output], end = taps.first[output + 1];
    Int128 common = taps.denominator(int64_t(output), begin);
    for (int64_t t = begin; t < end && common < Int128{1} << 60; ++t) {
      const Int128 below = taps.denominator(int64_t(output), t);
      if (below >> 60) return 0;
      if (below != common)
        common = int64_t(common) / std::gcd(int64_t(common), int64_t(below)) * below;
    }
    if (common >> 60) return 0;
    weights.assign(taps.numerator.begin() + begin, taps.numerator.begin() + end);
    for (int64_t t = begin; taps.transposed && t < end; ++t) {
      weights[size_t(t - begin)] *= int64_t(common) / int64_t(taps.denominator(int64_t(output), t));
    }
    return int64_t(common);
  }

  // Sums the inputs as integers in units of 2^unit_. Returns false if a number might not fit.
  bool in_128_bits(Real& result) const {
    const int64_t deep = common_weights(grid_.depth, at_.z, space_.small[0]);
    const int64_t high = common_weights(grid_.height, at_.y, space_.small[1]);
    const int64_t wide = common_weights(grid_.width, size_t(column_), space_.small[2]);
    const double divisor = double(deep) * double(high) * double(wide);
    const double gain =
        grid_.depth.largest_gain * grid_.height.largest_gain * grid_.width.largest_gain;
    // The quotient must keep two more digits than the format has. The dividend has 128 bits, so
    // these divisors leave 58 digits for float64's 53, and 29 for at most 24.
    const double roomiest = grid_.images.type == kFloat64 ? 0x1p70 : 0x1p99;
    const double span = ldexp(largest_, -unit_);
    // An input must fit int64_t, the total Int128, and 2^-unit_ a double, each with bits to spare.
    // `gain` bounds the sum of the absolute weights.
    if (divisor == 0 || divisor > roomiest || span > 0x1p62 || span * divisor * gain > 0x1p125 ||
        unit_ < -1000) {
      return false;
    }
    const double* x = space_.values.data();
    const double scale = ldexp(1, -unit_);
    Int128 total = 0;
    for (Int128 d : space_.small[0]) {
      for (Int128 h : space_.small[1]) {
        Int128 line = 0;
        for (Int128 w : space_.small[2]) line += w * int64_t(*x++ * scale);
        total += line * d * h;
      }
    }
    if (total == 0) return true;
    const Uint128 size = Uint128(total < 0 ? -total : total),
                  below = Uint128(deep) * Uint128(high) * Uint128(wide);
    const int shift = 128 - bit_length(size);
    const Uint128 quotient = (size << shift) / below;
    // The digits, the exponent, the sign, and whether the division left a remainder.
    result = {quotient, unit_ - shift, total < 0, quotient * below != size << shift};
    return true;
  }

  Real in_any_length() const {
    Numbers& n = space_;
    n.depth.assign(grid_.depth, int64_t(at_.z));
    n.height.assign(grid_.height, int64_t(at_.y));
    n.width.assign(grid_.width, column_);
    const double* x = n.values.data();
    n.total.assign(0);
    grid_.for_each_source(at_, [&](int64_t, int64_t d, int64_t h) {
      n.line.assign(0);
      for (size_t t = 0; t < n.width.count; ++t, ++x) {
        if (*x == 0) continue;
        const Dyadic term(*x);
        n.factor.assign(term.digits);
        n.term.assign_product(n.factor, n.width.values[t]);
        n.term.shift_left(term.exponent - unit_);
        n.line.add(n.term);
      }
      n.factor.assign_product(n.depth.values[size_t(d - n.depth.begin)],
                              n.height.values[size_t(h - n.height.begin)]);
      n.term.assign_product(n.line, n.factor);
      n.total.add(n.term);
    });
    n.factor.assign_product(n.depth.denominator, n.height.denominator);
    n.line.assign_product(n.factor, n.width.denominator);
    return n.total.over(n.line, unit_, n.term);
  }

  const Grid& grid_;
  const Grid::Position at_;
  const int64_t column_;
  Numbers& space_;
  int64_t columns_;
  int unit_ = 1024;  // every finite input is a multiple of 2^unit_; starts above any exponent
  double largest_ = 0;
  bool has_special_ = false;
};

}  // namespace

void settle_element(const Grid& grid, int64_t row, int64_t column, int64_t channel) {
  const Type type = grid.images.type;
  const Element element(grid, row, column, channel);
  const uint64_t code = type == kUint8 ? round_to_uint8(element.value())
                        : element.has_special()
                            ? code_of_special(format_of(type), element.special())
                            : round_to(format_of(type), element.value());
  store_code(grid.output(row, column) + channel * size_of(type), code, type);
}

}  // namespace lowp
