// Each batch of rows takes the first of these that serves:
//   1. Sums in float. For floats, with weights that float holds, if the inexact flag stays clear.
//      For uint8, with an error bound, if that leaves few elements undecided.
//   2. Sums in double with whole weights. If the flag stays clear, one division gives the result.
//   3. Sums in double with rounded weights, beside an error bound.
// Undecided elements are settled in integers.
#include "resample/pipeline.h"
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
  bool spoiled;  // `narrow` holds a row that was rounded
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
    Strip strip{begin, lesser(begin + step, width.outputs), width.inputs, 0};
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
    largest_uint8_ = 255 * d.largest_gain * h.largest_gain * w.largest_gain;
    exact_in_float_ = d.exact_in_float && h.exact_in_float && w.exact_in_float;
    // One rounding for each pass's weight, product and tap, one for the test, and one to spare.
    const double roundings = double(6 + d.most_taps * h.most_taps + w.most_taps);
    float_error_ = float(0x1p-24 * roundings * largest_uint8_);
    tries_float_ = exact_in_float_ ? type_ != kFloat32 : type_ == kUint8 && roundings < 200;
  }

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
    if (tries_float_) space.narrow.start(grid_, strip, Pass::kRounded), space.spoiled = false;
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

  bool try_float(Workspace& space, Strip strip, int64_t row, int count) const {
    clear_inexact_flag();
    const float* sums = space.narrow.compute(row, count);
    const bool rounded = was_rounded(sums);
    // A cached row from an earlier batch may have been rounded too.
    space.spoiled = space.spoiled || rounded;
    const bool exact = exact_in_float_ && !space.spoiled;
    if (!exact && type_ != kUint8) {
      space.narrow.invalidate(), space.spoiled = false;
      return false;
    }
    for (int r = 0; r < count; ++r, sums += space.narrow.pitch()) {
      char* const out = grid_.output(row + r, strip.begin);
      if (exact) {
        kernels().cast.from_float[type_][kNearestEven][false](sums, out, count_of(strip));
        continue;
      }
      const int64_t open = table_.store_bounded_uint8(sums, count_of(strip), float_error_, out,
                                                      space.undecided.data());
      if (is_many(strip, open)) {
        if (try_row_whole(space, strip, row + r)) continue;
        return false;
      }
      for (int64_t i = 0; i < open; ++i) settle(strip, row + r, space.undecided[size_t(i)]);
    }
    return true;
  }

  double row_divisor(int64_t row) const {
    const Grid::Position at = grid_.locate(row);
    return grid_.depth.divisor[at.z] * grid_.height.divisor[at.y];
  }

  bool try_whole(Workspace& space, Strip strip, int64_t row, int count) const {
    if (!space.whole_started) start_whole(space, strip);
    clear_inexact_flag();
    const double* sums = space.whole.compute(row, count);
    if (was_rounded(sums) || !sums) {
      space.whole.invalidate();
      return false;
    }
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
    const double error = relative_error_ * (sizes ? 1 : largest_uint8_);
    for (int r = 0; r < count; ++r) {
      const int64_t offset = r * space.rounded.pitch();
      const int64_t open = table_.store_bounded[type_](
          sums + offset, count_of(strip), sizes ? sizes + offset : nullptr, error,
          grid_.output(row + r, strip.begin), space.undecided.data());
      if (is_many(strip, open) && try_row_whole(space, strip, row + r)) continue;
      for (int64_t i = 0; i < open; ++i) settle(strip, row + r, space.undecided[size_t(i)]);
    }
  }

  const Grid& grid_;
  const ResampleKernels& table_;
  const Type type_;
  bool tries_float_, exact_in_float_, tries_whole_, divides_;
  float float_error_;
  double divisor_limit_, relative_error_, largest_uint8_;
};

}  // namespace

void interpolate(const Images& images, const AxisPlan (&axes)[3], bool backward, int max_threads) {
  if (images.planes == 0) return;
  if (!backward && axes[2].mode <= kNearestExact) return copy_nearest(images, axes, max_threads);
  const IeeeScope scope;
  const Grid grid(images, axes, backward);
  const Interpolator interpolator(grid);
  const std::vector<Strip> strips = cut_into_strips(grid.width, images.channels);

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
