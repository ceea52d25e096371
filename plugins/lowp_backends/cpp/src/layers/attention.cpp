// Computes attention in double with an error bound, or in float for the fast kernel. It works on
// slivers, which are matrices a few vectors wide, with a query in each column and a key in each
// row. So memory grows with the keys alone, and softmax never adds across vector lanes.
//
// A result is undecided, or open, if its error bound allows two roundings. Its query then goes from
// float to double, from there to two doubles, and last to Python. table_ holds the vector kernels:
// `multiply` makes a tile of `height` by `width` products, `measure` finds each column's sum of
// squares and largest magnitude, and `weigh` turns scores into weights e^(score - top).
#include <algorithm>
#include <optional>

#include "layers/attend_precisely.h"
#include "layers/rows.h"

namespace lowp {
namespace {

// Each thread's buffers.
template <class Number>
struct Space {
  Buffer<Number> keys, values, queries, scores, added, sums;
};

// The weights of a fast result have at most this relative error, as cpp/products.py promises.
constexpr double kFastError = 0x1p-11;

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
    Number squares[kWidestSliver] = {}, all = 0;
    for (int64_t k = 0; k < key_.rows; ++k) {
      const Number square_sum = table_.sum_of_squares(keys_ + k * key_.columns, key_.columns);
      key_norm_ = greater(key_norm_, double(square_sum)), all += square_sum;
    }
    key_norm_ = norm_of(key_norm_);
    for (int64_t c = 0; c < columns_; c += table_.width) {
      table_.measure(values_ + c / table_.width * value_size_, key_.rows, squares,
                     largest_.data() + c);
    }
    for (const Number square_sum : squares) all += square_sum;
    is_finite_ = isfinite(all);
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
    if (is_finite_) {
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
      table_.weigh(scores, keys, Number(call_.scale), read_added(first, count, first_added, keys),
                   first_added, tops, totals);
      for (int64_t k = 0; k < keys; k += kDepth) {
        for (int64_t c = 0; c < value_.columns; c += table_.height) {
          table_.multiply(values_ + c / width * value_size_ + k * width + c % width, 1, width,
                          scores + k * width, lesser(kDepth, keys - k), sums + c * width, width,
                          k > 0);
        }
      }
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      if (!is_finite_ ||
          !store(first + lane, keys, sums + lane, norm_of(squares[lane]), tops[lane], totals[lane]))
        leave(first + lane);
    }
  }

 private:
  static constexpr bool kIsFast = sizeof(Number) == 4;

  // In float, the squares and the products may have underflowed. 2^-60 is more than they lose.
  static double norm_of(double squares) { return sqrt(squares) + (kIsFast ? 0x1p-60 : 0); }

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
    return added;
  }

  // Stores a query's results, sums / total, and returns whether it decided them all. `norm` is the
  // query's length, `top` its highest score, and `total` the sum of its weights.
  bool store(int64_t query, int64_t keys, const Number* sums, double norm, double top,
             double total) {
    constexpr double unit = kIsFast ? 0x1p-24 : kUnitRoundoff;
    char* const out = out_ + query * row_bytes_;
    // A score has a rounding for each feature, and three more for scaling and masking. By Cauchy
    // and Schwarz, the two norms bound its terms. The limit of 2^800 keeps far from overflow.
    const double score_error =
        double(key_.columns + 3) * unit * fabs(call_.scale) * norm * key_norm_;
    if (!isfinite(score_error + total) || score_error > 0x1p800) return false;
    // A query whose keys are all masked gives zeros.
    if (top == -INFINITY) return memset(out, 0, size_t(row_bytes_)), score_error < 1;
    // The relative error of a weight in either sum, which is taken in blocks of kDepth keys.
    // Besides the sums' roundings, there are three of the key's distance below the top, which is
    // under 64 for the keys that matter. While the error is small, 1.01 covers the terms of second
    // order.
    const double roundings = fabs(top) + 3 * 64 + double(lesser(keys, kDepth) + keys / kDepth + 8);
    const double error = 1.01 * (score_error + roundings * unit + (kIsFast ? 0 : kPowerError / 2));
    bool is_sound = error < (kIsFast ? kFastError : 0x1p-20);
    const double factor = 1 / total, limit = value_.type == kFloat16 ? 0x1p15 : 0x1p127;
    for (size_t c = 0; c < size_t(value_.columns); ++c) {
      row_[c] = sums[int64_t(c) * table_.width] * factor;
      sizes_[c] = largest_[c] + fabs(row_[c]);
      // In float, a weight under e^-60 was raised to that. A result must be far above what this and
      // underflow can add, and below the top binade of its format, where it might overflow.
      if (kIsFast)
        is_sound &= largest_[c] == 0 ||
                    (fabs(row_[c]) > 0x1p-30 * largest_[c] + 0x1p-90 && fabs(row_[c]) < limit);
    }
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
  bool is_finite_;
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
