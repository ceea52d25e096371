// Attention's second try at one query, in two doubles, for results that double left too near a tie
// to round. A Twofold is high + low, and a Bounded is a Twofold with an absolute error. Each factor
// of 1.01 covers the terms of second order and the rounding of the bound itself.
#pragma once

#include "layers/matrix.h"
#include "layers/scalar.h"

namespace lowp {

// Key k scores scale * (features . keys[k]) + added[k]. The features have `depth` elements.
struct Query {
  const double* features;
  const double* keys;   // `count` rows of `depth`
  const double* added;  // to each score: finite, or minus infinity for a key that takes no part
  int64_t count, depth;
  double scale;
};

// Each key's weight, e^(its score - the best score), as high + low with its absolute error. Keys
// that score exactly as the best does have no error, so that a result on a tie is still decided.
class KeyWeights {
 public:
  std::vector<double> high, low, errors;

  explicit KeyWeights(const Query& query)
      : high(size_t(query.count + kLongestStep)), low(high), errors(high), query_(query) {
    for (int64_t k = 0; k < query.count; ++k) {
      const double* const key = query.keys + k * query.depth;
      products_.push_back(is_live(size_t(k)) ? bounded(kernels().layers.twofold_dot(
                                                   query.features, key, query.depth))
                                             : Bounded{0, 0});
    }
  }

  // Computes the weights, and returns false if the scores are too uncertain for that. The arrays
  // first hold the exponents. They are padded by kLongestStep for the vector kernel.
  bool find() {
    size_t best = 0;
    const auto score = [&](size_t k) {
      return products_[k].value.high * query_.scale + query_.added[k];
    };
    for (size_t k = 0; k < products_.size(); ++k) best = score(k) > score(best) ? k : best;
    // Beside a huge mask the scores are lost, but their differences are not. So if those show a
    // better key, they are taken again from that one.
    if (const size_t better = set_exponents(best);
        better != best && set_exponents(better) != better)
      return false;
    // A key more than kDeepest (600) below the best gets a weight of 0, with an error of 2^-860,
    // which is above e^-600. An exponent's error under 2^-30 is its power's relative error.
    std::vector<bool> is_far(products_.size());
    for (size_t k = 0; k < products_.size(); ++k) {
      is_far[k] = !is_live(k) || high[k] + errors[k] < -kDeepest<double>;
      if (is_far[k]) {
        high[k] = low[k] = 0;
      } else if (!(errors[k] < 0x1p-30)) {
        return false;
      } else if (high[k] != 0) {
        errors[k] += kTwofoldPowerError;
      }
    }
    kernels().layers.twofold_powers(high.data(), low.data(), query_.count);
    for (size_t k = 0; k < products_.size(); ++k) {
      if (is_far[k]) high[k] = 0;
      errors[k] = is_far[k] ? is_live(k) * 0x1p-860 : 1.01 * errors[k] * high[k];
    }
    return true;
  }

 private:
  bool is_live(size_t k) const { return query_.added[k] != -INFINITY; }

  // Sets each exponent to the key's score less that of `best`. Returns the key with the highest
  // exponent if that is over 1, the most that twofold_powers takes, and otherwise `best`.
  size_t set_exponents(size_t best) {
    size_t highest = best;
    for (size_t k = 0; k < products_.size(); ++k) {
      if (!is_live(k)) continue;
      const Twofold apart = products_[k].value - products_[best].value,
                    product = apart * query_.scale;
      const Twofold added = math::exact_sum(query_.added[k], -query_.added[best]);
      const Twofold exponent = product + added;
      high[k] = exponent.high, low[k] = exponent.low;
      const double unknown = k == best ? 0 : products_[k].error + products_[best].error;
      errors[k] =
          fabs(query_.scale) * unknown + kTwofoldError * (fabs(product.high) + fabs(added.high));
      // A tiny scale may make a difference underflow, which loses far less than this.
      if (query_.scale != 0 && (apart.high != 0 || unknown != 0)) errors[k] += 0x1p-200;
      if (high[k] > (highest == best ? 1 : high[highest])) highest = k;
    }
    return highest;
  }

  const Query& query_;
  std::vector<Bounded> products_;
};

// Stores these columns of the result, each a weighted mean of a column of `values`. Returns whether
// the error bounds let it round them all. A key that takes part is finite, as are its values in
// these columns.
inline bool attend_precisely(const Query& query, const Matrix& values, const int32_t* columns,
                             int64_t count, char* out) {
  KeyWeights weights(query);
  if (!weights.find()) return false;
  const size_t keys = size_t(query.count);
  Estimate<double> sum{};
  double drift = 0;  // what the weights' errors can add to their total
  for (size_t k = 0; k < keys; ++k)
    sum.add(weights.high[k]), sum.add_low(weights.low[k]), drift += weights.errors[k];
  const Bounded total = bounded(sum);
  std::vector<double> column(keys);
  for (int64_t n = 0; n < count; ++n) {
    // Copies the column as doubles. It is read as a single row, so the pitch of 0 is unused.
    read_rows(values.rows_from(0, query.count).columns_from(columns[n], 1).transposed(),
              column.data(), 0);
    sum = {};
    for (size_t k = 0; k < keys; ++k) {
      if (!isfinite(column[k])) continue;
      add_product(sum, weights.high[k], column[k]), sum.add_low(weights.low[k] * column[k]);
      // Just over half, because bounded() doubles the error.
      sum.error += 0.51 * weights.errors[k] * fabs(column[k]);
    }
    Bounded mean = quotient(bounded(sum), total.value);
    mean.error +=
        1.01 * (drift + total.error) * (fabs(mean.value.high) + mean.error) / total.value.high;
    // Stores 0 + mean, unless its error allows two roundings.
    if (!store_sum(0, mean, values.type, out + columns[n] * size_of(values.type))) return false;
  }
  return true;
}

}  // namespace lowp
