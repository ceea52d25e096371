// Each batch of rows takes the first of these that serves:
//   1. Sums in float, for 8 and 16 bits. A row is exact if float holds its weights and the inexact
//      flag stays clear. Otherwise a bound from its largest input must decide most of it.
//   2. Sums in double with whole weights. If the flag stays clear, one division gives the result.
//   3. Sums in double with rounded weights, beside an error bound.
// Undecided elements are refined one by one, and the last few are settled in integers.
#include "resample/pipeline.h"
#include "resample/refine.h"
#include "resample/shuffles.h"
#include "runtime/isa.h"
#include "runtime/pool.h"

namespace lowp {
namespace {

// A strip's longer side, in elements: a batch of its rows then stays in the second-level cache.
constexpr int64_t kStripElements = 2048;
// Past this many elements under a single output column, rows would take too much memory.
constexpr int64_t kWidestSupport = 1 << 15;

struct Workspace {
  Pipeline<float> narrow;
  Pipeline<double> whole, rounded, magnitude;
  Buffer<double> divisors;
  std::vector<int32_t> undecided;
  Refiner refiner;
  struct {
    int64_t source;
    double magnitude;
  } largest[64];  // of the strip's part of some input rows
  bool whole_started;
  const double* shares;  // each element's share of the divisor, or null if there is none
};

std::vector<Strip> cut_into_strips(const Taps& width, int64_t channels) {
  const int64_t longer = greater(width.inputs, width.outputs);
  const int64_t pixels =
      greater(kStripElements / channels, lesser<int64_t>(16, 8192 / channels + 1));
  const int64_t step = ceil_div(width.outputs, lesser(ceil_div(longer, pixels), width.outputs));
  std::vector<Strip> strips;
  for (int64_t begin = 0; begin < width.outputs; begin += step) {
    Strip strip{begin, lesser(begin + step, width.outputs), width.inputs, 0, nullptr};
    for (int64_t t = width.first[size_t(begin)]; t < width.first[size_t(strip.end)]; ++t) {
      strip.source_begin = lesser(strip.source_begin, width.index[size_t(t)]);
      strip.source_end = greater(strip.source_end, width.index[size_t(t)] + 1);
    }
    strip.source_begin = lesser(strip.source_begin, strip.source_end);
    strips.push_back(strip);
  }
  return strips;
}

class Interpolator {
 public:
  explicit Interpolator(const Grid& grid)
      : grid_(grid), table_(kernels().resample), type_(grid.images.type) {
    const Taps &d = grid.depth, &h = grid.height, &w = grid.width;
    const double divisor = d.largest_divisor * h.largest_divisor * w.largest_divisor;
    // While a midpoint times the divisor fits a double, a rounded quotient falls on a midpoint
    // only if the true one does.
    const int digits = type_ == kUint8 ? 9 : format_of(type_).fraction_bits + 2;
    divisor_limit_ = ldexp(1, 52 - digits);
    tries_whole_ = divisor <= divisor_limit_;
    divides_ = divisor != 1;
    // Each weight is rounded three times, their product once, and each term once when it is
    // multiplied and at most once per tap. Twice that covers the bound's own rounding.
    relative_error_ = 2 * kUnitRoundoff * double(14 + d.most_taps * h.most_taps + w.most_taps);
    gain_ = d.largest_gain * h.largest_gain * w.largest_gain;
    const double unfolded = d.largest_unfolded * h.largest_unfolded * w.largest_unfolded;
    whole_terms_fit_ = unfolded * greater(gain_, 1.0) <= divisor_limit_;
    expects_ties_ = whole_terms_fit_ && (type_ == kUint8 || unfolded <= 4096);
    exact_in_float_ = d.exact_in_float && h.exact_in_float && w.exact_in_float;
    // Over the largest input, in float's unit roundoffs: taps are added in order, and each addition
    // errs by its partial sum's gain. In each pass the weights and the products may be rounded too,
    // and at the end the bound is added once. The last factor covers errors of errors.
    const double down = double(d.most_taps * h.most_taps), across = double(w.most_taps);
    const double partials_down =
        d.most_taps == 1 ? d.largest_gain * h.largest_partial_gains
                         : d.largest_partial_gains * h.largest_gain * double(h.most_taps);
    const double others = 2 * !exact_in_float_ + 2 * !table_.fuses_multiply_add + 1;
    float_error_ = 0x1p-24 * 1.001 *
                   (partials_down * w.largest_gain +
                    d.largest_gain * h.largest_gain * w.largest_partial_gains + others * gain_);
    // Halving reads many terms for each result. Refining its ties then costs more than its pass in
    // double, which has few results to make.
    const bool suits_double =
        exact_in_float_ && type_ != kUint8 && grid.rows_out() < grid.rows_in() && down * across > 8;
    bounds_float_ = down + across < 200 && !suits_double;
    tries_float_ = size_of(type_) <= 2 && (exact_in_float_ || bounds_float_);
    // Refining costs a step for each term, and a row in double one for each tap of a pass.
    most_refined_ = greater(0.01, (12 + down + across) / (16 * (8 + down * across)));
  }

  bool tries_float() const { return tries_float_; }

  void run(Strip strip, int64_t begin, int64_t end) const {
    const int64_t channels = grid_.images.channels;
    if (type_ == kFloat64 || (strip.source_end - strip.source_begin) * channels > kWidestSupport) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t i = 0; i < count_of(strip); ++i) settle(strip, row, i);
      }
      return;
    }
    Workspace& space = scratch<Workspace>();
    space.undecided.resize(size_t(count_of(strip)));
    space.refiner.start(grid_, relative_error_);
    if (tries_float_) {
      space.narrow.start(grid_, strip, exact_in_float_ ? Pass::kWhole : Pass::kRounded);
      for (auto& known : space.largest) known.source = -1;
    }
    space.whole_started = false;
    bool bounding = false;
    Backoff in_float, in_double;
    for (int64_t row = begin; row < end; row += table_.batch) {
      const int count = int(lesser<int64_t>(table_.batch, end - row));
      if (tries_float_ && in_float.should_try() &&
          in_float.note(try_float(space, strip, row, count))) {
        continue;
      }
      if (tries_whole_ && in_double.should_try() &&
          in_double.note(try_whole(space, strip, row, count))) {
        continue;
      }
      if (!bounding) {
        space.rounded.start(grid_, strip, Pass::kRounded);
        if (type_ != kUint8) space.magnitude.start(grid_, strip, Pass::kMagnitude);
        bounding = true;
      }
      bound(space, strip, row, count);
    }
    space.refiner.finish();
  }

 private:
  int64_t count_of(Strip strip) const { return (strip.end - strip.begin) * grid_.images.channels; }

  void settle(Strip strip, int64_t row, int64_t i) const {
    const int64_t channels = grid_.images.channels;
    settle_element(grid_, row, strip.begin + i / channels, i % channels);
  }

  void start_whole(Workspace& space, Strip strip) const {
    space.whole.start(grid_, strip, Pass::kWhole);
    space.whole_started = true, space.shares = nullptr;
    if (!divides_) return;
    double* const divisors = space.divisors.reserve(count_of(strip) + 32);
    double* next = divisors;
    for (int64_t column = strip.begin; column < strip.end; ++column) {
      next = std::fill_n(next, grid_.images.channels, grid_.width.divisor[size_t(column)]);
    }
    std::fill_n(next, 32, 1.0);
    space.shares = divisors;
  }

  // Of the inputs of one row of the strip. NaN counts as infinite.
  double largest_input(Workspace& space, Strip strip, int64_t row) const {
    if (type_ == kUint8) return 255;
    double most = 0;
    grid_.for_each_source(grid_.locate(row), [&](int64_t source, int64_t, int64_t) {
      auto& known = space.largest[size_t(source) % std::size(space.largest)];
      if (known.source != source) {
        const int64_t count = (strip.source_end - strip.source_begin) * grid_.images.channels;
        const char* in = grid_.input(source, strip.source_begin);
        known = {source, lesser(table_.largest_magnitude[type_](in, count), HUGE_VAL)};
      }
      most = greater(most, known.magnitude);
    });
    return most;
  }

  bool bound_float(Workspace& space, Strip strip, int64_t row, const float* sums) const {
    if (!bounds_float_) return false;
    const double largest = largest_input(space, strip, row);
    // No sum can overflow. Each rounding that underflows errs by 2^-150, times a later gain, which
    // is at most about the number of taps. A row of zeros has no error.
    if (largest > 0x1p100) return false;
    const float error = largest == 0 ? 0 : float(float_error_ * largest + 0x1p-126);
    const int64_t open = table_.store_floats_bounded[type_](
        sums, count_of(strip), error, grid_.output(row, strip.begin), space.undecided.data());
    if (double(open) > 3 + most_refined_ * double(count_of(strip))) {
      return try_row_whole(space, strip, row);
    }
    space.refiner.add(row, strip.begin, space.undecided.data(), open, expects_ties_);
    return true;
  }

  // Rows are stored in bursts, between which the processor would leave the memory idle.
  void prefetch_outputs(Strip strip, int64_t row, int count) const {
    for (int64_t r = row; r < lesser(row + count, grid_.rows_out()); ++r) {
      const char *line = grid_.output(r, strip.begin), *end = grid_.output(r, strip.end);
      for (; line < end; line += 64) __builtin_prefetch(line, 1);
    }
  }

  bool try_float(Workspace& space, Strip strip, int64_t row, int count) const {
    for (const int64_t end = row + count; row < end;) {
      const int step = int(lesser<int64_t>(space.narrow.step(), end - row));
      prefetch_outputs(strip, row + step, step);
      const float* sums = space.narrow.compute(row, step);
      for (int r = 0; r < step; ++r, ++row, sums += space.narrow.pitch()) {
        if (space.narrow.is_exact()) {
          char* const out = grid_.output(row, strip.begin);
          kernels().cast.from_float[type_][kNearestEven][false](sums, out, count_of(strip));
        } else if (!bound_float(space, strip, row, sums)) {
          return false;
        }
      }
    }
    return true;
  }

  double row_divisor(int64_t row) const {
    const Grid::Position at = grid_.locate(row);
    return grid_.depth.divisor[at.z] * grid_.height.divisor[at.y];
  }

  bool try_whole(Workspace& space, Strip strip, int64_t row, int count) const {
    if (!space.whole_started) start_whole(space, strip);
    const double* sums = space.whole.compute(row, count);
    if (!sums) return false;
    for (int r = 0; r < count; ++r, sums += space.whole.pitch()) {
      table_.store_exact[type_](sums, count_of(strip), space.shares,
                                divides_ ? row_divisor(row + r) : 1,
                                grid_.output(row + r, strip.begin));
    }
    return true;
  }

  // A row full of ties lies halfway between two input rows, so its own weights are small even if
  // the other rows' are not.
  bool try_row_whole(Workspace& space, Strip strip, int64_t row) const {
    return !tries_whole_ && !grid_.depth.whole.empty() && !grid_.height.whole.empty() &&
           row_divisor(row) * grid_.width.largest_divisor <= divisor_limit_ &&
           try_whole(space, strip, row, 1);
  }

  bool is_many(Strip strip, int64_t undecided) const {
    return undecided > 3 + count_of(strip) / 100;
  }

  void bound(Workspace& space, Strip strip, int64_t row, int count) const {
    const double* sums = space.rounded.compute(row, count);
    const double* sizes = type_ == kUint8 ? nullptr : space.magnitude.compute(row, count);
    const double error = relative_error_ * (sizes ? 1 : 255 * gain_);
    for (int r = 0; r < count; ++r) {
      const int64_t offset = r * space.rounded.pitch();
      const int64_t open = table_.store_bounded[type_](
          sums + offset, count_of(strip), sizes ? sizes + offset : nullptr, error,
          grid_.output(row + r, strip.begin), space.undecided.data());
      if (is_many(strip, open) && try_row_whole(space, strip, row + r)) continue;
      space.refiner.add(row + r, strip.begin, space.undecided.data(), open, whole_terms_fit_);
    }
  }

  const Grid& grid_;
  const ResampleKernels& table_;
  const Type type_;
  bool tries_float_, exact_in_float_, bounds_float_, tries_whole_, divides_;
  bool whole_terms_fit_, expects_ties_;
  double divisor_limit_, gain_;
  double float_error_, relative_error_;  // over the largest input, and over the terms' magnitudes
  double most_refined_;                  // as a share of a row
};

}  // namespace

void interpolate(const Images& images, const AxisPlan (&axes)[3], bool backward, int max_threads) {
  if (images.planes == 0) return;
  if (!backward && axes[2].mode <= kNearestExact) return copy_nearest(images, axes, max_threads);
  const IeeeScope scope;
  const Grid grid(images, axes, backward);
  const Interpolator interpolator(grid);
  std::vector<Strip> strips = cut_into_strips(grid.width, images.channels);
  // A plan costs about as much as it saves on this many rows.
  const bool repays = interpolator.tries_float() && lesser(grid.rows_in(), grid.rows_out()) >= 32;
  std::vector<ShufflePlan> plans(repays ? strips.size() : 0);
  for (size_t i = 0; i < plans.size(); ++i) {
    Strip& strip = strips[i];
    if (plans[i].build(grid.width, images.channels, strip.begin, strip.end, strip.source_begin)) {
      strip.shuffles = &plans[i].view();
    }
  }

  const int64_t rows = grid.rows_out(), across = int64_t(strips.size());
  const int64_t elements = grid.rows_in() * grid.width.inputs + rows * grid.width.outputs;
  const int threads = threads_for(elements * images.channels * 4, max_threads);
  // A band of rows repeats some work at its top, so there are only as many as balance needs.
  const int64_t wanted =
      threads == 1 ? 1 : ceil_div<int64_t>(4 * threads, lesser<int64_t>(across, 2));
  const int64_t band = round_up<int64_t>(ceil_div(rows, wanted), kernels().resample.batch);
  parallel_for(ceil_div(rows, band) * across, threads, [&](int64_t task) {
    const int64_t begin = task / across * band;
    interpolator.run(strips[size_t(task % across)], begin, lesser(rows, begin + band));
  });
}

}  // namespace lowp
