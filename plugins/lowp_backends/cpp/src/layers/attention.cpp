// Computes attention in double with an error bound, or in float for the fast kernel. It works on
// slivers, which are matrices a few vectors wide, with a query in each column and a key in each
// row. So memory grows with the keys alone, and softmax never adds across vector lanes.
//
// A result is undecided, or open, if its error bound allows two roundings. Its query then goes from
// float to double, from there to two doubles, and last to Python. table_ holds the vector kernels:
// `multiply` makes a tile of `height` by `width` products, `measure` finds each column's sum of
// squares and largest magnitude, and `weigh` turns scores into weights e^(score - top).
//
// Infinities and NaN are settled in double. A key or a query that has one makes scores that are not
// finite, as IEEE arithmetic has them. Such a value is taken out of the sums, and put in
// afterwards.
#include <algorithm>
#include <numeric>
#include <optional>

#include "layers/attend_precisely.h"
#include "layers/rows.h"
#include "layers/specials.h"

namespace lowp {
namespace {

// Each thread's buffers.
template <class Number>
struct Space {
  Buffer<Number> keys, values, queries, scores, added, sums;
};

// The weights of a fast result have at most this relative error, as cpp/products.py promises.
constexpr double kFastError = 0x1p-11;

// A value that is not finite.
struct Special {
  int64_t key, column;
  double value;
};

// The queries of a sliver, a bit for each, that see an infinity in one column of the values. A NaN
// counts as both.
struct Reached {
  uint64_t by_plus, by_minus;
};

// One head, with its keys and values packed. In float it is the fast kernel.
template <class Number>
class Head {
 public:
  Head(const Attention& call, int64_t index)
      : call_(call),
        query_(Matrix::of(call.query, index)),
        key_(Matrix::of(call.key, index)),
        value_(Matrix::of(call.value, index)),
        mask_(call.mask ? Matrix::of(*call.mask, index) : Matrix{}),
        row_bytes_(value_.columns * size_of(value_.type)),
        out_(call.out.data + index * query_.rows * row_bytes_),
        columns_(round_up(value_.columns, table_.width)),
        value_size_(sliver_size<Number>(key_.rows)),
        keys_(space_.keys.reserve(round_up(key_.rows, table_.height) * key_.columns)),
        values_(space_.values.reserve(columns_ / table_.width * value_size_)),
        largest_(size_t(columns_)),
        row_(size_t(columns_ + kLongestStep)),
        sizes_(row_),
        undecided_(size_t(columns_)) {
    read_rows(key_, keys_, key_.columns, table_.height);
    read_slivers(value_, values_);
    // What no query sees may be a cache that was never written. 2^40 is a rough sign of that.
    if (!(measure() < 0x1p40)) clear_hidden_keys(), is_finite_ = isfinite(measure());
    if (!is_finite_ && !kIsFast) take_out_specials(), measure();
  }

  // Computes up to one sliver of queries, and calls leave(query) for each that it cannot decide.
  template <class Leave>
  void attend(int64_t first, int64_t count, const Leave& leave) {
    const int64_t width = table_.width, depth = key_.columns;
    const int64_t keys = call_.is_causal ? lesser(key_.rows, first + count) : key_.rows;
    Number* const queries = space_.queries.reserve(sliver_size<Number>(depth));
    Number* const scores = space_.scores.reserve(value_size_);
    Number* const sums = space_.sums.reserve(columns_ * width);
    Number squares[kWidestSliver] = {}, tops[kWidestSliver];
    double totals[kWidestSliver];
    const bool can_try = is_finite_ || !kIsFast;
    if (can_try) {
      read_slivers(query_.rows_from(first, count).transposed(), queries);
      table_.measure(queries, depth, squares, nullptr);
      // multiply(a, a's row step, a's depth step, sliver, depth, tile, tile's row step, adds) sets
      // the tile to a times the sliver, or adds that. It makes the scores, then the weighted sums.
      for (int64_t k = 0; k < keys; k += table_.height) {
        table_.multiply(keys_ + k * depth, depth, 1, queries, depth, scores + k * width, width,
                        false);
      }
      // Keys before first_added are masked for none of these queries.
      const int64_t first_added = call_.mask ? 0 : call_.is_causal ? lesser(first, keys) : keys;
      const Number* const added = read_added(first, count, first_added, keys);
      if (!kIsFast && !(is_finite_ && isfinite(std::accumulate(squares, squares + count, 0.0)))) {
        // A masked key takes no part, whatever its score.
        Number* const masked = scores + first_added * width;
        for (int64_t i = 0; i < (keys - first_added) * width; ++i)
          masked[i] = added[i] == -INFINITY ? 0 : masked[i];
        trace_specials(scores, added, first_added, keys);
      }
      table_.weigh(scores, keys, Number(call_.scale), added, first_added, tops, totals);
      for (int64_t k = 0; k < keys; k += kDepth) {
        for (int64_t c = 0; c < value_.columns; c += table_.height) {
          table_.multiply(values_ + c / width * value_size_ + k * width + c % width, 1, width,
                          scores + k * width, lesser(kDepth, keys - k), sums + c * width, width,
                          k > 0);
        }
      }
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      if (!can_try ||
          !store(first + lane, lane, keys, sums, norm_of(squares[lane]), tops[lane], totals[lane]))
        leave(first + lane);
    }
  }

 private:
  static constexpr bool kIsFast = sizeof(Number) == 4;

  // In float, the squares and the products may have underflowed. 2^-60 is more than they lose.
  static double norm_of(double squares) { return sqrt(squares) + (kIsFast ? 0x1p-60 : 0); }

  Number& value_at(int64_t key, int64_t column) const {
    const int64_t width = table_.width;
    return values_[column / width * value_size_ + key * width + column % width];
  }

  // Sets key_norm_, from the finite keys, and largest_. Returns the sum of all squares.
  Number measure() {
    Number squares[kWidestSliver] = {}, all = 0;
    key_norm_ = 0, std::fill(largest_.begin(), largest_.end(), 0);
    for (int64_t k = 0; k < key_.rows; ++k) {
      const Number square_sum = table_.sum_of_squares(keys_ + k * key_.columns, key_.columns);
      if (isfinite(square_sum)) key_norm_ = greater(key_norm_, double(square_sum));
      all += square_sum;
    }
    key_norm_ = norm_of(key_norm_);
    for (int64_t c = 0; c < columns_; c += table_.width)
      table_.measure(&value_at(0, c), key_.rows, squares, largest_.data() + c);
    for (const Number square_sum : squares) all += square_sum;
    return all;
  }

  // Zeroes the copies of the keys that the mask hides from every query, and of their values.
  void clear_hidden_keys() {
    const int64_t keys = call_.is_causal ? lesser(key_.rows, query_.rows) : key_.rows;
    const float hides = mask_.type == kUint8 ? 0 : -INFINITY;
    std::vector<float> row(size_t(keys), 0), is_seen(size_t(keys), !call_.mask);
    for (int64_t query = 0; call_.mask && query < (mask_.row_stride ? mask_.rows : 1); ++query) {
      read_rows(mask_.rows_from(query, 1).columns_from(0, keys), row.data(), 0);
      for (size_t k = 0; k < row.size(); ++k) is_seen[k] = row[k] != hides ? 1 : is_seen[k];
    }
    for (int64_t k = 0; k < key_.rows; ++k) {
      if (k < keys && is_seen[size_t(k)] != 0) continue;
      std::fill_n(keys_ + k * key_.columns, key_.columns, 0);
      for (int64_t c = 0; c < columns_; c += table_.width)
        std::fill_n(&value_at(k, c), table_.width, 0);
    }
  }

  // Lists the values that are not finite, by key, and zeroes their copies.
  void take_out_specials() {
    for (int64_t k = 0; k < key_.rows; ++k) {
      for (int64_t first = 0; first < columns_; first += table_.width) {
        Number* const values = &value_at(k, first);
        for (int64_t c = 0; c < table_.width; ++c) {
          if (!isfinite(values[c])) specials_.push_back({k, first + c, values[c]}), values[c] = 0;
        }
      }
    }
  }

  // Sets reached_. A value reaches each query for which its key scores more than minus infinity.
  void trace_specials(const Number* scores, const Number* added, int64_t first_added,
                      int64_t keys) {
    if (specials_.empty()) return;
    reached_.assign(size_t(columns_), {0, 0});
    const int64_t width = table_.width;
    int64_t key = -1;
    uint64_t seeing = 0;
    for (const Special& special : specials_) {
      if (special.key >= keys) break;
      if (special.key != key) {
        key = special.key, seeing = 0;
        for (int64_t lane = 0; lane < width; ++lane) {
          const double mask = key < first_added ? 0 : added[(key - first_added) * width + lane];
          seeing |= uint64_t(scores[key * width + lane] * call_.scale + mask != -INFINITY) << lane;
        }
      }
      Reached& column = reached_[size_t(special.column)];
      column.by_plus |= special.value < 0 ? 0 : seeing;
      column.by_minus |= special.value > 0 ? 0 : seeing;
    }
  }

  // Adding one number to all of a query's scores changes no result. So where its whole mask is
  // huge, as for padding that is masked by the least finite number, the largest is taken out of it.
  // Otherwise the scores would be lost beside it. 64 is a rough limit.
  void centre(Number* added, int64_t keys) const {
    const int64_t width = table_.width;
    Number most[kWidestSliver];
    std::fill_n(most, width, -INFINITY);
    for (int64_t k = 0; k < keys; ++k) {
      for (int64_t lane = 0; lane < width; ++lane)
        most[lane] = greater(added[k * width + lane], most[lane]);
    }
    for (int64_t lane = 0; lane < width; ++lane) {
      if (!isfinite(most[lane]) || fabs(most[lane]) < 64) continue;
      for (int64_t k = 0; k < keys; ++k) added[k * width + lane] -= most[lane];
    }
  }

  // A sliver of what the mask and causality add to the scores of keys [begin, end).
  const Number* read_added(int64_t first, int64_t count, int64_t begin, int64_t end) {
    const int64_t width = table_.width, size = (end - begin) * width;
    Number* const added = space_.added.reserve(sliver_size<Number>(end - begin));
    if (call_.mask) {
      read_slivers(mask_.rows_from(first, count).columns_from(0, end).transposed(), added);
      for (int64_t i = 0; mask_.type == kUint8 && i < size; ++i)
        added[i] = added[i] != 0 ? 0 : -INFINITY;
    } else {
      std::fill_n(added, size, 0);
    }
    for (int64_t k = greater(begin, first); call_.is_causal && k < end; ++k) {
      std::fill_n(added + (k - begin) * width, k - first, -INFINITY);
    }
    if (call_.mask && mask_.type != kUint8) centre(added, end);
    return added;
  }

  // Stores a query's results, sums / total, and returns whether it decided them all. `norm` is the
  // query's length, `top` its highest score, and `total` the sum of its weights.
  bool store(int64_t query, int64_t lane, int64_t keys, const Number* sums, double norm, double top,
             double total) {
    constexpr double unit = kIsFast ? 0x1p-24 : kUnitRoundoff;
    char* const out = out_ + query * row_bytes_;
    // No score of a query that is not finite is finite, so none has an error.
    if (!kIsFast && !isfinite(norm)) norm = 0;
    // A score has a rounding for each feature, and four more for scaling, centring and masking. By
    // Cauchy and Schwarz, the two norms bound its terms. The limit of 2^800 keeps far from
    // overflow.
    const double score_error =
        double(key_.columns + 4) * unit * fabs(call_.scale) * norm * key_norm_;
    if (!(score_error < 0x1p800)) return false;
    // In double, only a score of NaN or +infinity spoils the total. In float, so may overflow.
    if (!isfinite(total)) return fill_with(NAN, out, value_.type, value_.columns), !kIsFast;
    // A query whose keys are all masked gives zeros.
    if (top == -INFINITY) return memset(out, 0, size_t(row_bytes_)), !kIsFast || score_error < 1;
    // The relative error of a weight. Masking and centring round numbers of the top's size, and
    // there are four roundings of the key's distance below the top, which is under 64 for the keys
    // that matter. Either sum, taken in blocks of kDepth keys, adds to that. While the error is
    // small, 1.01 covers the terms of second order.
    const double of_weight =
        score_error + (2 * fabs(top) + 4 * 64) * unit + (kIsFast ? 0 : kPowerError / 2);
    const double of_sums = double(lesser(keys, kDepth) + keys / kDepth + 8) * unit;
    bool is_sound = 1.01 * (of_weight + of_sums) < (kIsFast ? kFastError : 0x1p-20);
    const double factor = 1 / total, limit = value_.type == kFloat16 ? 0x1p15 : 0x1p127;
    // An error in a weight moves the result by that much of the key's share times its value's
    // distance from the result. The top's weight is 1, so the other keys share 1 - factor, and its
    // value is within that much of twice the largest. So in a peaked row those errors hardly count.
    const double error = 1.01 * (of_weight * lesser(1.0, 3 * (1 - factor)) + of_sums);
    for (size_t c = 0; c < size_t(value_.columns); ++c) {
      row_[c] = sums[int64_t(c) * table_.width + lane] * factor;
      sizes_[c] = largest_[c] + fabs(row_[c]);
      // In float, a weight under e^-60 was raised to that. A result must be far above what this and
      // underflow can add, and below the top binade of its format, where it might overflow.
      if (kIsFast)
        is_sound &= largest_[c] == 0 ||
                    (fabs(row_[c]) > 0x1p-30 * largest_[c] + 0x1p-90 && fabs(row_[c]) < limit);
    }
    for (size_t c = 0; c < reached_.size(); ++c) {
      const bool plus = reached_[c].by_plus >> lane & 1, minus = reached_[c].by_minus >> lane & 1;
      if (plus || minus) row_[c] = !minus ? INFINITY : !plus ? -INFINITY : NAN, sizes_[c] = 0;
    }
    if (!is_sound && !reached_.empty()) return false;
    if (kIsFast && !is_sound) return false;
    int64_t open = value_.columns;
    if (is_sound) {
      // Rounds each row_[c], which errs by at most error * sizes_[c], and lists the undecided.
      open = kernels().cast.store_bounded[value_.type](row_.data(), open, sizes_.data(),
                                                       kIsFast ? 0 : error, out, undecided_.data());
    } else {
      for (int32_t c = 0; c < open; ++c) undecided_[size_t(c)] = c;
    }
    return open == 0 || retry(query, open, out);
  }

  // Recomputes the first `open` columns that undecided_ lists, in two doubles.
  bool retry(int64_t query, int64_t open, char* out) const {
    if constexpr (kIsFast) {
      return false;
    } else {
      const int64_t keys = call_.is_causal ? lesser(key_.rows, query + 1) : key_.rows;
      std::vector<double> features(size_t(key_.columns), 0), added(size_t(keys), 0);
      read_rows(query_.rows_from(query, 1), features.data(), 0);
      if (call_.mask) read_rows(mask_.rows_from(query, 1).columns_from(0, keys), added.data(), 0);
      if (call_.mask && mask_.type == kUint8) {
        for (double& x : added) x = x != 0 ? 0 : -INFINITY;
      }
      // Here a key that is not finite is masked, or scores minus infinity.
      for (int64_t k = 0; !is_finite_ && k < keys; ++k) {
        if (!isfinite(table_.sum_of_squares(keys_ + k * key_.columns, key_.columns)))
          added[size_t(k)] = -INFINITY;
      }
      const Query one{features.data(), keys_, added.data(), keys, key_.columns, call_.scale};
      return attend_precisely(one, value_, undecided_.data(), open, out);
    }
  }

  const ProductKernels<Number>& table_ = product_kernels<Number>();
  Space<Number>& space_ = scratch<Space<Number>>();
  const Attention& call_;
  const Matrix query_, key_, value_, mask_;
  const int64_t row_bytes_;
  char* const out_;
  const int64_t columns_, value_size_;
  Number *const keys_, *const values_;
  std::vector<Number> largest_;  // the largest magnitude in each column of the values
  std::vector<double> row_, sizes_;
  std::vector<int32_t> undecided_;
  double key_norm_ = 0;
  bool is_finite_ = true;  // whether the keys and values are, but for those that no query sees
  std::vector<Special> specials_;
  std::vector<Reached> reached_;
};

}  // namespace

// Returns the queries that are left for Python, counted through all heads.
OpenRows attend(const Attention& call, bool fast, int max_threads) {
  const Matrix key = Matrix::of(call.key, 0), out = Matrix::of(call.out, 0);
  const int64_t heads = matrices_in(call.out);
  // A rough cost, in which each 16 stands for overhead. If the heads are few and do not divide
  // among the threads, their queries are split too, into about four tasks for each thread.
  const double work =
      double(heads * (out.rows + 16)) * double(key.rows) * double(key.columns + out.columns + 16);
  const int threads = threads_for(int64_t(lesser(work / 2, 0x1p60)), max_threads);
  const int64_t parts =
      heads % threads && heads < 8 * threads ? ceil_div<int64_t>(4 * threads, heads) : 1;
  const int64_t narrow = product_kernels<double>().width, wide = product_kernels<float>().width;
  const int64_t share = round_up(ceil_div(out.rows, parts), wide),
                shares = ceil_div(out.rows, share);
  OpenRowList open;
  parallel_for(heads * shares, threads, [&](int64_t task) {
    // With a causal mask the last queries take longest, so they start first.
    const int64_t head = task % heads, begin = (shares - 1 - task / heads) * share;
    const int64_t end = lesser(out.rows, begin + share);
    std::optional<Head<double>> exact;
    const auto attend_exactly = [&](int64_t first, int64_t stop) {
      if (!exact) exact.emplace(call, head);
      for (; first < stop; first += narrow) {
        exact->attend(first, lesser(narrow, stop - first),
                      [&](int64_t query) { open.add(head * out.rows + query); });
      }
    };
    if (!fast) return attend_exactly(begin, end);
    Head<float> quick(call, head);
    for (int64_t first = begin; first < end; first += wide) {
      bool is_whole = true;
      quick.attend(first, lesser(wide, end - first), [&](int64_t) { is_whole = false; });
      if (!is_whole) attend_exactly(first, lesser(end, first + wide));
    }
  });
  return open.rows;
}

}  // namespace lowp
