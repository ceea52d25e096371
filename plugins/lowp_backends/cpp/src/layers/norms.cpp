// Computes var, layer_norm, rms_norm and group_norm. Each row's mean and scale (its Spread) come
// first. Vector kernels then round the results, and the few that are too near a tie are redone one
// by one, or settled. A function that returns false has left its row open, for Python to compute.
//
// The kernels compute (x - mean) * scale * weight + bias. A Scaling holds the mean and the scale
// with their errors. An Affine holds each element's weight, bias and slack, an absolute error.
// In a Scaling, `relative` is the relative error, and `largest` bounds the normalised magnitudes.
// A share is one thread's range of elements, and a plane is one channel of one image.
#include <algorithm>
#include <numeric>

#include "cast.h"
#include "layers/panels.h"
#include "layers/rows.h"
#include "layers/specials.h"
#include "layers/spread.h"

namespace lowp {
namespace {

// Storage for an Affine, padded to whole steps of the kernels, which are kLongestStep elements.
class Parameters {
 public:
  double *weights, *biases, *slacks;

  void reserve(int64_t count) {
    count_ = round_up(count, kLongestStep);
    weights = doubles_.reserve(3 * count_), biases = weights + count_, slacks = biases + count_;
    std::fill(weights + count, biases, 1.0), std::fill(biases + count, slacks + count_, 0.0);
  }

  void read(const Norm& norm, int64_t count) {
    reserve(count);
    const auto widen = [=](const Array* from, double* to, double absent) {
      from ? Converter(from->type, kFloat64)(from->data, to, count)
           : std::fill(to, to + count, absent);
    };
    widen(norm.weights, weights, 1), widen(norm.biases, biases, 0);
  }

  Affine prepare(Type type) {
    // The kernel fills in the three floats for each element, and the last four fields.
    Affine affine{weights, biases, slacks, floats_.reserve(3 * count_), false, false, false, 0};
    kernels().layers.norms[type].prepare(affine, count_);
    return affine;
  }

 private:
  int64_t count_;
  Buffer<double> doubles_;
  Buffer<float> floats_;
};

// The type of each thread's scratch for an image's weights and biases, with its scalings folded in.
struct Derived : Parameters {};

// Normalises elements [begin, end), which have one weight and one bias. store_chunks runs `store`
// on each chunk, and then its last argument on each element that was left undecided.
bool normalise_plane(const char* in, char* out, Type type, int64_t begin, int64_t end,
                     Spread& spread, double weight, double bias, bool fast) {
  const auto store = [&](const Chunk& chunk, int64_t) {
    return kernels().layers.norms[type].normalise_plane(chunk, spread.scaling(), weight, bias,
                                                        fast);
  };
  return isfinite(weight + bias) && store_chunks(in, out, type, begin, end, store, [&](int64_t i) {
           return spread.store_normalised(element_at(in, type, i), weight, bias,
                                          out + i * size_of(type));
         });
}

// Normalises one row, by calling work(in, out, begin, end, spread) on shares of it. One that is not
// finite gives NaN. But in an RMS norm an infinity leaves zeros elsewhere, given finite weights.
template <class Work>
bool with_spread(const Rows& rows, int64_t row, const Norm& norm, bool has_finite_weights,
                 int threads, const Work& work) {
  const int64_t at = row * rows.width * size_of(rows.type);
  const char* const in = rows.in + at;
  char* const out = rows.out + at;
  // `1, 0` means one run of elements, with no pitch. Each share gets a copy of the Spread, as
  // settling an element may refine it.
  const Spread whole_row({in, rows.type, rows.width, 1, 0}, norm.centres, norm.eps, threads);
  if (!whole_row.is_finite()) {
    if (norm.centres || find_specials(in, rows.type, rows.width).has_nan)
      return fill_with(NAN, out, rows.type, rows.width), true;
    store_by_infinity(in, true, NAN, 0, out, rows.type, rows.width);
    return has_finite_weights;
  }
  return whole_row.is_usable() &&
         on_all_shares(rows.width, kChunk, threads, [&](int64_t begin, int64_t end) {
           Spread spread = whole_row;
           return work(in, out, begin, end, spread);
         });
}

// An image whose channels come last, with members_ channels in each group. It is read as lines of
// whole pixels and whole kernel steps, so that each place in a line always has the same channel.
class Pixels {
 public:
  Pixels(const Rows& rows, int64_t image, int64_t channels, int64_t groups)
      : type_(rows.type),
        size_(size_of(type_)),
        count_(rows.width),
        channels_(channels),
        members_(channels / groups),
        line_(std::lcm(channels, kLongestStep)),
        in_(rows.in + image * count_ * size_),
        out_(rows.out + image * count_ * size_) {}

  bool normalise(const Parameters& given, const Norm& norm, int threads) const {
    const std::vector<Spread> by_group = spreads(norm.eps, threads);
    // Longer lines need fewer calls. 512 elements is a rough choice.
    const int64_t line = lesser(count_, line_ * ceil_div<int64_t>(512, line_));
    Parameters& folded_in = scratch<Derived>();
    folded_in.reserve(line);
    // Each channel's scaling moves into its weight and its bias. That leaves a mean of 0 and a
    // scale of 1, with the worst channel's error. The fast kernel can fold only a small mean.
    Scaling plain{0, 0, 1, 0, 0, 0};
    bool fast = norm.fast;
    // A group that is not finite is first given results of 1, which are quick, and then NaN.
    std::vector<uint8_t> is_nan;
    for (int64_t c = 0; c < channels_; ++c) {
      const Spread& spread = by_group[size_t(c / members_)];
      if (!spread.is_finite()) {
        is_nan.resize(size_t(line));
        for (int64_t i = c; i < line; i += channels_) {
          folded_in.weights[i] = folded_in.slacks[i] = 0;
          folded_in.biases[i] = is_nan[size_t(i)] = 1;
        }
        continue;
      }
      if (!spread.is_usable()) return false;
      const Folded folded(spread.scaling(), given.weights[c], given.biases[c]);
      for (int64_t i = c; i < line; i += channels_)
        folded_in.weights[i] = folded.weight, folded_in.biases[i] = folded.bias,
        folded_in.slacks[i] = folded.slack;
      plain.relative = greater(plain.relative, folded.relative);
      plain.largest = greater(plain.largest, spread.largest_element());
      fast &= spread.scaling().folds_well();
    }
    const Affine affine = folded_in.prepare(type_);
    return affine.is_finite &&
           on_all_shares(count_, line, threads, [&](int64_t begin, int64_t end) {
             std::vector<Spread> precise;
             for (; begin < end; begin += line) {
               const auto store = [&](const Chunk& chunk, int64_t first) {
                 return kernels().layers.norms[type_].normalise(chunk, plain, affine, first - begin,
                                                                fast);
               };
               const auto settle = [&](int64_t i) {
                 const int64_t c = i % channels_;
                 if (!is_nan.empty() && is_nan[size_t(c)]) return true;
                 if (precise.empty()) precise = by_group;
                 return precise[size_t(c / members_)].store_normalised(
                     element_at(in_, type_, i), given.weights[c], given.biases[c],
                     out_ + i * size_);
               };
               const int64_t stop = lesser(end, begin + line);
               if (!store_chunks(in_, out_, type_, begin, stop, store, settle)) return false;
               if (!is_nan.empty())
                 store_nans(is_nan.data(), out_ + begin * size_, type_, stop - begin);
             }
             return true;
           });
  }

 private:
  struct Moments {
    double sum, squares;
  };

  // Each group's Spread, from the sums and the sums of squares down the columns of the lines.
  std::vector<Spread> spreads(double eps, int threads) const {
    const int64_t lines = count_ / line_;
    std::vector<TwoSums> moments(size_t(channels_ / members_));
    std::mutex mutex;
    // A share is a multiple of 32 lines, a rough choice.
    for_each_share(lines, 32, threads, [&](int64_t begin, int64_t end) {
      std::vector<double> columns;
      for (; begin < end; begin += kColumnRows) {
        columns.assign(size_t(2 * line_), 0);
        double *const sums = columns.data(), *const squares = sums + line_;
        kernels().layers.norms[type_].add_columns(
            in_ + begin * line_ * size_, lesser(kColumnRows, end - begin), line_, sums, squares);
        const std::lock_guard<std::mutex> lock(mutex);
        add_by_group(moments, line_, [=](int64_t i) { return Moments{sums[i], squares[i]}; });
      }
    });
    add_by_group(moments, count_ % line_, [&](int64_t i) {
      const double x = element_at(in_, type_, lines * line_ + i);
      return Moments{x, x * x};
    });
    std::vector<Spread> by_group;
    by_group.reserve(moments.size());
    for (const TwoSums& sums : moments) {
      const char* const start = in_ + int64_t(by_group.size()) * members_ * size_;
      by_group.emplace_back(Members{start, type_, members_, count_ / channels_, channels_ * size_},
                            sums, eps);
    }
    return by_group;
  }

  // Adds terms(0) ... terms(count - 1), which are whole pixels, each to its channel's group.
  template <class Terms>
  void add_by_group(std::vector<TwoSums>& moments, int64_t count, const Terms& terms) const {
    for (int64_t i = 0; i < count;) {
      for (TwoSums& sums : moments) {
        for (int64_t member = 0; member < members_; ++member) {
          const auto [sum, squares] = terms(i++);
          sums.first.add(sum), sums.second.add(squares);
        }
      }
    }
  }

  const Type type_;
  const int64_t size_, count_, channels_, members_, line_;
  const char* const in_;
  char* const out_;
};

}  // namespace

OpenRows variance(const Rows& rows, double correction, int max_threads) {
  const int size = size_of(rows.type);
  return for_each_row(rows.count, rows.width, max_threads, [&](int64_t row, int threads) {
    const Twofold divisor = math::exact_sum(double(rows.width), -correction);
    // `true` subtracts the mean. The last 1 is eps, which takes no part in a variance.
    Spread spread({rows.in + row * rows.width * size, rows.type, rows.width, 1, 0}, true, 1,
                  threads);
    if (!spread.is_finite()) return fill_with(NAN, rows.out + row * size, rows.type, 1), true;
    // Python takes a divisor that is not positive, or so large that the quotient might underflow.
    return divisor.high > 0 && divisor.high < 0x1p200 &&
           spread.store_variance(divisor, rows.out + row * size, threads);
  });
}

OpenRows normalise_rows(const Rows& rows, const Norm& norm, int max_threads) {
  const Type type = rows.type;
  const bool is_plain = !norm.weights && !norm.biases;
  // Up to about this width, turning the rows costs less than setting each one up.
  const PanelKernels& panels = kernels().layers.panels[type];
  const bool is_short = rows.count >= kFewestPanelRows && rows.width <= 4 * panels.lanes;
  const IeeeScope scope;
  Parameters& given = scratch<Parameters>();
  Affine affine{};
  if (!is_plain || is_short) given.read(norm, rows.width), affine = given.prepare(type);
  const auto work = [&](const char* in, char* out, int64_t begin, int64_t end, Spread& spread) {
    if (is_plain) return normalise_plane(in, out, type, begin, end, spread, 1, 0, norm.fast);
    const auto store = [&](const Chunk& chunk, int64_t first) {
      return kernels().layers.norms[type].normalise(chunk, spread.scaling(), affine, first,
                                                    norm.fast);
    };
    return affine.is_finite && store_chunks(in, out, type, begin, end, store, [&](int64_t i) {
             return spread.store_normalised(element_at(in, type, i), given.weights[i],
                                            given.biases[i], out + i * size_of(type));
           });
  };
  if (is_short && affine.is_finite) {
    return for_each_panel(
        rows, {rows.count, false, false}, rows.width, max_threads,
        [&](const Panel& panel) {
          return panels.normalise(panel, given.weights, given.biases, norm.eps, norm.centres);
        },
        [&](const char* in, char* out) {
          return with_spread({in, out, type, 1, rows.width}, 0, norm, true, 1, work);
        });
  }
  return for_each_row(rows.count, rows.width, max_threads, [&](int64_t row, int threads) {
    return with_spread(rows, row, norm, is_plain || affine.is_finite, threads, work);
  });
}

// Group norm. Each of the Rows is an image, but an open row is numbered image * groups + group.
OpenRows normalise_groups(const Rows& rows, int64_t channels, int64_t groups, bool channels_last,
                          const Norm& norm, int max_threads) {
  const IeeeScope scope;
  Parameters& given = scratch<Parameters>();
  given.read(norm, channels);
  if (channels_last) {
    OpenRows open;
    const auto work = [&](int64_t image, int threads) {
      return Pixels(rows, image, channels, groups).normalise(given, norm, threads);
    };
    for (const int64_t image : for_each_row(rows.count, rows.width, max_threads, work)) {
      for (int64_t group = 0; group < groups; ++group) open.push_back(image * groups + group);
    }
    return open;
  }
  const int64_t planes = channels / groups, pixels = rows.width / channels;
  const Rows each{rows.in, rows.out, rows.type, rows.count * groups, planes * pixels};
  return for_each_row(each.count, each.width, max_threads, [&](int64_t row, int threads) {
    const int64_t first = row % groups * planes;
    const auto work = [&](const char* in, char* out, int64_t begin, int64_t end, Spread& spread) {
      for (int64_t plane = begin / pixels; plane * pixels < end; ++plane) {
        if (!normalise_plane(in, out, rows.type, greater(begin, plane * pixels),
                             lesser(end, (plane + 1) * pixels), spread,
                             given.weights[first + plane], given.biases[first + plane],
                             norm.fast)) {
          return false;
        }
      }
      return true;
    };
    return with_spread(each, row, norm, false, threads, work);
  });
}

}  // namespace lowp
