// The layers beside their formulas in long double, at sizes around each step and block. The Python
// tests decide the near ties. These are for the sanitizers, and for a processor with no Python.
#include "cast.h"
#include "checks.h"
#include "layers/layers.h"

namespace lowp {
namespace {

using Wide = long double;

struct Operand : Elements {
  Operand(Type element, int64_t rows, int64_t columns)
      : Elements(element, rows * columns),
        shape{rows, columns},
        strides{columns * size_of(element), size_of(element)} {
    std::normal_distribution<double> normal;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const double x = normal(rng);
      Converter(kFloat64, type)(&x, at(i), 1);
      values.push_back(value_of(type, get(i)));
    }
  }
  Wide operator()(int64_t row, int64_t column) const {
    return values[size_t(row * shape[1] + column)];
  }
  Array array() { return {at(0), type, 2, shape, strides}; }

  // Whether it is the truth, rounded, to within `slack` for the formula's own error.
  bool holds(int64_t i, Wide truth, double slack) {
    const double ends[] = {double(truth) - slack, double(truth) + slack};
    Elements rounded(type, 2);
    Converter(kFloat64, type)(ends, rounded.at(0), 2);
    const double found = value_of(type, get(i));
    return value_of(type, rounded.get(0)) <= found && found <= value_of(type, rounded.get(1));
  }

  int64_t shape[2], strides[2];
  std::vector<double> values;
};

double slack_for(bool fast) { return fast ? 1e-3 : 1e-13; }

void check_softmax(Type type, int64_t width, bool fast) {
  Operand x(type, 2, width), shares = x, logarithms = x, sums(type, 2, 1);
  bool ok = true;
  for (const auto& [op, out] : {std::pair(Softmax::kShares, &shares),
                                {Softmax::kLogarithms, &logarithms},
                                {Softmax::kLogSumExp, &sums}})
    ok &= softmax(op, {x.at(0), out->at(0), type, 2, width}, fast, 2).empty();
  for (int64_t row = 0; row < 2; ++row) {
    Wide total = 0;
    for (int64_t i = 0; i < width; ++i) total += expl(x(row, i));
    ok &= sums.holds(row, logl(total), slack_for(fast));
    for (int64_t i = 0; i < width; ++i) {
      ok &= shares.holds(row * width + i, expl(x(row, i)) / total, slack_for(fast) / double(width));
      ok &= logarithms.holds(row * width + i, x(row, i) - logl(total), slack_for(fast));
    }
  }
  check(ok, "softmax", type, fast, width);
}

// One group, so that a layer norm is the case of one pixel.
void check_norms(Type type, int64_t channels, int64_t pixels, bool is_last, bool fast) {
  const int64_t width = channels * pixels;
  Operand x(type, 1, width), out = x, weight(type, 1, channels), bias(kFloat32, 1, channels),
                             spread(type, 1, 1);
  const Array weights = weight.array(), biases = bias.array();
  const Rows rows{x.at(0), out.at(0), type, 1, width};
  const Norm norm{&weights, &biases, 0.01, true, fast};
  bool ok = (pixels == 1 ? normalise_rows(rows, norm, 2)
                         : normalise_groups(rows, channels, 1, is_last, norm, 2))
                .empty();
  Wide mean = 0, squares = 0;
  for (int64_t i = 0; i < width; ++i) mean += x(0, i) / Wide(width);
  for (int64_t i = 0; i < width; ++i) squares += (x(0, i) - mean) * (x(0, i) - mean) / Wide(width);
  ok &= variance({x.at(0), spread.at(0), type, 1, width}, 0, 2).empty() &&
        spread.holds(0, squares, 1e-13);
  for (int64_t i = 0; i < width; ++i) {
    const int64_t c = is_last ? i % channels : i / pixels;
    ok &= out.holds(i, (x(0, i) - mean) / sqrtl(squares + 0.01) * weight(0, c) + bias(0, c),
                    slack_for(fast));
  }
  check(ok, "norms", type * 10 + fast, int(pixels), channels);
}

void check_product(Type type, int64_t rows, int64_t depth, int64_t columns, bool is_turned,
                   bool fast) {
  Operand a(type, rows, depth), b(type, is_turned ? columns : depth, is_turned ? depth : columns);
  Operand bias(type, 1, columns), out(type, rows, columns);
  const int64_t shape[] = {depth, columns},
                strides[] = {b.strides[is_turned], b.strides[!is_turned]};
  const Array biases = bias.array();
  multiply(a.array(), {b.at(0), type, 2, shape, strides}, &biases, out.array(), fast, 2);
  bool ok = true;
  for (int64_t i = 0; i < rows * columns; ++i) {
    Wide sum = bias(0, i % columns);
    for (int64_t k = 0; k < depth; ++k)
      sum += a(i / columns, k) * (is_turned ? b(i % columns, k) : b(k, i % columns));
    ok &= out.holds(i, sum, slack_for(fast));
  }
  check(ok, "product", type * 10 + fast, int(rows), depth);
}

void check_attention(Type type, int64_t queries, int64_t keys, int64_t width, bool is_causal,
                     bool fast) {
  Operand q(type, queries, 5), k(type, keys, 5), v(type, keys, width), added(type, queries, keys),
      out(type, queries, width);
  const Array query = q.array(), key = k.array(), value = v.array(), mask = added.array(),
              result = out.array();
  bool ok =
      attend({query, key, value, is_causal ? nullptr : &mask, result, is_causal, 0.3}, fast, 2)
          .empty();
  for (int64_t i = 0; i < queries; ++i) {
    std::vector<Wide> sums(size_t(width), 0);
    Wide total = 0;
    for (int64_t j = 0; j < (is_causal ? lesser(keys, i + 1) : keys); ++j) {
      Wide score = 0;
      for (int64_t e = 0; e < 5; ++e) score += q(i, e) * k(j, e);
      const Wide weight = expl(score * 0.3 + (is_causal ? 0 : added(i, j)));
      total += weight;
      for (int64_t c = 0; c < width; ++c) sums[size_t(c)] += weight * v(j, c);
    }
    for (int64_t c = 0; c < width; ++c)
      ok &= out.holds(i * width + c, sums[size_t(c)] / total, slack_for(fast));
  }
  check(ok, "attention", type * 10 + fast, int(queries), keys);
}

}  // namespace

void check_layers() {
  for (const Type type : {kFloat32, kFloat16, kBfloat16}) {
    for (const bool fast : {false, true}) {
      const bool rows_are_fast = fast && type == kFloat32;
      for (const int64_t n : {1, 7, 16, 31, 32, 33, 97, 2048, 2081}) {
        check_softmax(type, n, rows_are_fast);
        check_norms(type, n, 1, false, rows_are_fast);
        check_norms(type, 5, n + 1, fast, rows_are_fast),
            check_norms(type, n, 3, !fast, rows_are_fast);
      }
      for (const int64_t n : {1, 4, 25, 49, 193}) {
        check_product(type, n, 37, 50, n % 2, fast), check_product(type, 3, n, 99, true, fast);
        check_product(type, 9, 2 * n, n, false, fast);
        check_attention(type, n, 50, 13, true, fast), check_attention(type, 26, n, n, false, fast);
      }
    }
  }
}

}  // namespace lowp
