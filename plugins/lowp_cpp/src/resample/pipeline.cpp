#include "resample/pipeline.h"

#include "runtime/fpenv.h"
#include "runtime/isa.h"

namespace lowp {
namespace {

constexpr int64_t kCacheBytes = 1 << 20;
constexpr int kGroup = 8;

// Room for a last whole step, and no power of two, so that rows do not share cache sets.
int64_t pitch_for(int64_t count) { return round_up<int64_t>(count + 32, 32) + 16; }

}  // namespace

template <class Number>
void Pipeline<Number>::start(const Grid& grid, Strip strip, Pass pass) {
  grid_ = &grid, strip_ = strip, pass_ = pass, batch_ = kernels().resample.batch;
  if constexpr (sizeof(Number) == 4)
    kernels_ = &kernels().resample.in_float;
  else
    kernels_ = &kernels().resample.in_double;
  if (sizeof(Number) == 8) strip_.shuffles = nullptr;
  const int64_t channels = grid.images.channels;
  if (sizeof(Number) == 4 && (strip.shuffles || channels >= batch_)) batch_ = kShuffledRows;
  const int64_t batch = batch_;
  width_first_ = grid.rows_out() > grid.rows_in();
  in_float_ = {};
  in_count_ = (strip.source_end - strip.source_begin) * channels;
  out_count_ = (strip.end - strip.begin) * channels;
  ahead_ =
      ceil_div(grid.height.inputs, grid.height.outputs) * (grid.input(1, 0) - grid.input(0, 0));
  in_pitch_ = pitch_for(in_count_), out_pitch_ = pitch_for(out_count_);
  const int64_t floats = in_count_ * 4 / int64_t(sizeof(Number)) + 1;
  slot_pitch_ = width_first_ ? out_pitch_ : pitch_for(floats);

  // Enough rows that each is made once, within a limit.
  const int64_t span = (grid.depth.most_taps - (grid.depth.inputs == 1)) * grid.height.inputs +
                       grid.height.most_taps + (width_first_ ? batch : 0);
  int64_t slots = width_first_ ? 2 * batch : 2;
  while (slots < span && 2 * slots * slot_pitch_ * int64_t(sizeof(Number)) <= kCacheBytes)
    slots *= 2;
  slots_.assign(size_t(slots), {-1, false});

  cache_ = storage_.reserve(slots * slot_pitch_ + 2 * batch * (in_pitch_ + out_pitch_));
  rows_in_ = cache_ + slots * slot_pitch_;
  turned_in_ = rows_in_ + batch * in_pitch_;
  turned_out_ = turned_in_ + batch * in_pitch_;
  rows_out_ = turned_out_ + batch * out_pitch_;
  // Stale values in the padding would raise the inexact flag.
  const auto clear_tails = [](Number* rows, int64_t count, int64_t pitch, int64_t used) {
    for (int64_t r = 0; r < count; ++r)
      memset(rows + r * pitch + used, 0, size_t(pitch - used) * sizeof(Number));
  };
  clear_tails(cache_, slots, slot_pitch_, width_first_ ? out_count_ : floats - 1);
  clear_tails(rows_in_, batch, in_pitch_, in_count_);
  clear_tails(turned_out_, 1, batch * out_pitch_, batch * out_count_);
}

template <class Number>
void Pipeline<Number>::load(int64_t source, Convert widen, void* out) const {
  const char* in = grid_->input(source, strip_.source_begin);
  // A strip's rows are too short for the processor to see the next one coming.
  const int64_t bytes = in_count_ * size_of(grid_->images.type);
  if (source + 1 < grid_->rows_in() && in_count_ < grid_->width.inputs * grid_->images.channels) {
    const char* next = grid_->input(source + 1, strip_.source_begin);
    for (int64_t line = 0; line < bytes; line += 64) __builtin_prefetch(next + line);
  }
  widen(in, out, in_count_);
}

template <class Number>
void Pipeline<Number>::resample_width(const Number* in, Number* out, int count) {
  const int64_t channels = grid_->images.channels, batch = batch_;
  const auto mix = kernels_->mix[pass_ == Pass::kMagnitude];
  const TapView<Number> taps = grid_->width.view<Number>(pass_ == Pass::kWhole);
  if (channels >= kernels().resample.batch) {
    for (int r = 0; r < count; ++r) {
      mix(in + r * in_pitch_, strip_.source_begin, taps, strip_.begin, strip_.end, channels,
          out + r * out_pitch_);
    }
    return;
  }
  for (int64_t r = count; r < batch; ++r) {
    memset(rows_in_ + r * in_pitch_, 0, size_t(in_count_) * sizeof(Number));
  }
  if constexpr (sizeof(Number) == 4) {
    if (const ShuffledTaps* shuffles = strip_.shuffles) {
      return kernels().resample.mix_shuffled[shuffles->is_wide](in, in_pitch_, *shuffles, out,
                                                                out_pitch_);
    }
  }
  // With few channels the rows become the lanes, so no tap needs a gather.
  kernels_->rows_to_lanes(in, in_pitch_, in_count_, turned_in_);
  mix(turned_in_, strip_.source_begin, taps, strip_.begin, strip_.end, channels * batch,
      turned_out_);
  kernels_->lanes_to_rows(turned_out_, out_count_, out, out_pitch_);
}

template <class Number>
const void* Pipeline<Number>::cached(int64_t source) {
  const int64_t mask = int64_t(slots_.size()) - 1;
  Number* const slot = cache_ + (source & mask) * slot_pitch_;
  Slot& state = slots_[size_t(source & mask)];
  if (state.source == source) return rounded_ |= state.rounded, slot;
  const bool absolute = pass_ == Pass::kMagnitude;
  if (!width_first_) {
    load(source, kernels().resample.in_float.widen[grid_->images.type][absolute], slot);
    state.source = source;
    return slot;
  }
  const int64_t first = source & -int64_t{batch_};
  const int count = int(lesser<int64_t>(batch_, grid_->rows_in() - first));
  for (int r = 0; r < count; ++r) {
    load(first + r, kernels_->widen[grid_->images.type][absolute], rows_in_ + r * in_pitch_);
  }
  const bool whole = pass_ == Pass::kWhole;
  rounded_ |= whole && was_rounded(rows_in_);
  resample_width(rows_in_, cache_ + (first & mask) * slot_pitch_, count);
  const bool rounded = whole && was_rounded(cache_);
  rounded_ |= rounded;
  // A short last batch still overwrites a whole batch of slots.
  for (int r = 0; r < batch_; ++r) {
    slots_[size_t((first + r) & mask)] = {r < count ? first + r : -1, rounded};
  }
  return slot;
}

// Returns whether float was enough, as it mostly is for narrow formats and small weights.
template <class Number>
bool Pipeline<Number>::sum_rows_in_float(int64_t row, Number* out) {
  const void* rows[kMostInputRows];
  double weights[kMostInputRows];
  const bool whole = pass_ == Pass::kWhole;
  const double *deep = grid_->depth.view<double>(whole).weight,
               *high = grid_->height.view<double>(whole).weight;
  int filled = 0;
  grid_->for_each_source(grid_->locate(row), [&](int64_t source, int64_t d, int64_t h) {
    weights[filled] = deep[d] * high[h];
    rows[filled++] = grid_->input(source, strip_.source_begin);
  });
  kernels_->combine_inputs[grid_->images.type](rows, weights, filled, in_count_, ahead_, out);
  return sizeof(Number) == 4 || !was_rounded(out);
}

template <class Number>
void Pipeline<Number>::sum_rows(int64_t row, Number* out) {
  const bool whole = pass_ == Pass::kWhole;
  const double *deep = grid_->depth.view<double>(whole).weight,
               *high = grid_->height.view<double>(whole).weight;
  const void* rows[kGroup];
  double weights[kGroup];
  int filled = 0;
  int64_t oldest = 0;
  bool started = false;
  const auto flush = [&] {
    kernels_->combine[width_first_](rows, weights, filled, width_first_ ? out_count_ : in_count_,
                                    started, out);
    started = true, filled = 0;
  };
  // Rows this far apart could evict one another from the cache.
  const int64_t apart = int64_t(slots_.size()) - (width_first_ ? batch_ : 0);
  grid_->for_each_source(grid_->locate(row), [&](int64_t source, int64_t d, int64_t h) {
    if (filled == kGroup || (filled && source - oldest >= apart)) flush();
    if (filled == 0) oldest = source;
    weights[filled] = pass_ == Pass::kMagnitude ? fabs(deep[d] * high[h]) : deep[d] * high[h];
    rows[filled++] = cached(source);
  });
  flush();
}

template <class Number>
const Number* Pipeline<Number>::compute(int64_t row, int count) {
  const bool try_float = (pass_ == Pass::kWhole || sizeof(Number) == 4) && !width_first_ &&
                         in_count_ >= 32 &&
                         grid_->depth.most_taps * grid_->height.most_taps <= kMostInputRows;
  rounded_ = pass_ != Pass::kWhole;
  if (!rounded_) was_rounded(nullptr);
  bool flag_clear = true;
  for (int r = 0; r < count; ++r) {
    if (try_float && in_float_.should_try()) {
      if (sizeof(Number) == 8 && !flag_clear && was_rounded(rows_in_)) return nullptr;
      flag_clear = true;
      if (in_float_.note(sum_rows_in_float(row + r, rows_in_ + r * in_pitch_))) continue;
    }
    flag_clear = false;
    sum_rows(row + r, width_first_ ? rows_out_ + r * out_pitch_ : rows_in_ + r * in_pitch_);
  }
  if (!width_first_) resample_width(rows_in_, rows_out_, count);
  rounded_ = rounded_ || was_rounded(rows_out_);
  return sizeof(Number) == 8 && pass_ == Pass::kWhole && rounded_ ? nullptr : rows_out_;
}

template class Pipeline<float>;
template class Pipeline<double>;

}  // namespace lowp
