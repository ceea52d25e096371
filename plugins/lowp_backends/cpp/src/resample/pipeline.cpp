// Makes the unrounded rows of an interpolation. The dearer pass, along the width, runs on the
// fewer rows: mostly first if there are more output rows than input rows, and last otherwise.
// A source is an input row, the pitch is the distance between rows, and a strip is
// a range of columns. The cache sizes and ratios here are rough choices, for speed alone.
//
// A Pass is not a direction but a choice of weights. kWhole has integers, so that sums can be
// exact, and kRounded has rounded ones. kMagnitude sums magnitudes, to bound kRounded's error.
#include "resample/pipeline.h"

#include "runtime/fpenv.h"
#include "runtime/isa.h"

namespace lowp {
namespace {

constexpr int64_t kCacheBytes = 1 << 20;  // for keeping whole depth slices of resampled rows
// The inputs of one sum are read side by side, and should stay in the first-level cache.
constexpr int64_t kMostSources = 256;
// combine_inputs reads this many elements, so shorter rows are padded.
constexpr int64_t kShortestRow = 32;

// Leaves room for a vector loop to overrun by 32 elements. The 16 keeps the pitch off powers of
// two, so that rows do not share cache sets.
int64_t pitch_for(int64_t count) { return round_up<int64_t>(count + 32, 32) + 16; }

int64_t power_of_two_from(int64_t least) {
  int64_t power = 1;
  while (power < least) power *= 2;
  return power;
}

}  // namespace

// Chooses the order of the passes and how many rows each takes at once, and lays out the buffers.
// If set, strip_.shuffles is a plan for the width by vector shuffles. A batch is the rows that pass
// along the width together.
template <class Number>
void Pipeline<Number>::start(const Grid& grid, Strip strip, Pass pass) {
  grid_ = &grid, strip_ = strip, pass_ = pass, batch_ = kernels().resample.batch, cursor_ = {};
  if constexpr (sizeof(Number) == 4)
    kernels_ = &kernels().resample.in_float;
  else
    kernels_ = &kernels().resample.in_double;
  if (sizeof(Number) == 8) strip_.shuffles = nullptr;
  const Taps &depth = grid.depth, &height = grid.height;
  deep_ = depth.view<double>(pass == Pass::kWhole).weight;
  high_ = height.view<double>(pass == Pass::kWhole).weight;
  const int64_t channels = grid.images.channels;
  in_count_ = (strip.source_end - strip.source_begin) * channels;
  out_count_ = (strip.end - strip.begin) * channels;
  in_pitch_ = pitch_for(in_count_), out_pitch_ = pitch_for(out_count_);

  // If each output row is one input row, there is nothing to sum before the width. With the width
  // first, an output's rows must fit in RowTerms.
  const bool keeps_rows = grid.rows_out() == grid.rows_in() && grid.most_sources() == 1;
  width_first_ =
      (grid.rows_out() > grid.rows_in() || keeps_rows) && grid.most_sources() <= kMostTerms;
  // Output rows are summed in groups if an input row feeds 1.4 of them or more on average.
  const bool rows_overlap = 5 * int64_t(height.index.size()) >= 7 * height.inputs;
  group_ = rows_overlap && kGroupRows * grid.most_sources() <= kMostSources ? kGroupRows : 1;
  // A batch is a vector's lanes, where rows become lanes, or the rows that shuffles take. With many
  // channels each row passes alone, so only a group's rows are made together. Every batch
  // is a power of two.
  if (strip_.shuffles) batch_ = kShuffledRows;
  if (channels >= kernels().resample.batch) batch_ = width_first_ ? 1 : group_;
  const int64_t batch = batch_;
  ways_ = way_rows_ = batch_begin_ = batch_end_ = 0;
  if (width_first_) {
    // The cache has a section (way) for each depth slice that an output reads, with room for all
    // the rows that it reads there. Powers of two let a mask find a row's slot.
    ways_ = power_of_two_from(depth.widest),
    way_rows_ = power_of_two_from(height.widest + batch - 1);
    // A slice that several output slices read is resampled once, if there is room.
    const int64_t slice = power_of_two_from(height.inputs + batch - 1);
    const bool fits = ways_ * slice * out_pitch_ * int64_t(sizeof(Number)) <= kCacheBytes;
    if (depth.outputs > 1 && fits) way_rows_ = slice;
  }
  // Prefetch whole groups ahead, and 4 KiB at least. A group moves on by `advance` input rows, of
  // which it reads `read` bytes: where it shrinks much, it skips rows.
  const int64_t advance = ceil_div(group_ * height.inputs, height.outputs);
  const int64_t read =
      lesser<int64_t>(advance, group_ * height.most_taps) * in_count_ * size_of(grid.images.type);
  ahead_ = ceil_div<int64_t>(4096, read + 1) * advance * (grid.input(1, 0) - grid.input(0, 0));
  const int64_t slots = ways_ * way_rows_;
  slots_.assign(size_t(slots), {-1, false});

  cache_ = storage_.reserve(slots * out_pitch_ + 2 * batch * (in_pitch_ + out_pitch_));
  rows_in_ = cache_ + slots * out_pitch_;
  turned_in_ = rows_in_ + batch * in_pitch_;
  turned_out_ = turned_in_ + batch * in_pitch_;
  rows_out_ = turned_out_ + batch * out_pitch_;
  // Stale values in the padding would raise the inexact flag, by which was_rounded() proves a row
  // exact. These are the buffers whose padding a later loop reads. turned_out_ holds the whole
  // batch as one transposed row.
  const auto clear_tails = [](Number* rows, int64_t count, int64_t pitch, int64_t used) {
    for (int64_t r = 0; r < count; ++r)
      memset(rows + r * pitch + used, 0, size_t(pitch - used) * sizeof(Number));
  };
  clear_tails(cache_, slots, out_pitch_, out_count_);
  clear_tails(rows_in_, batch, in_pitch_, in_count_);
  clear_tails(turned_out_, 1, batch * out_pitch_, batch * out_count_);
}

// The weight of depth tap d and height tap h together.
template <class Number>
Number Pipeline<Number>::weight(int64_t d, int64_t h) const {
  const Number product = Number(deep_[d] * high_[h]);
  return pass_ == Pass::kMagnitude ? size_weight(product) : product;
}

// Resamples `count` rows of rows_in_ along the width, into rows that are out_pitch_ apart.
template <class Number>
void Pipeline<Number>::resample_width(Number* out, int count) {
  const int64_t channels = grid_->images.channels, batch = batch_;
  const bool absolute = pass_ == Pass::kMagnitude;
  const auto mix = kernels_->mix[absolute];
  const TapView<Number> taps = grid_->width.view<Number>(pass_ == Pass::kWhole);
  if (channels >= kernels().resample.batch) {
    for (int r = 0; r < count; ++r) {
      mix(rows_in_ + r * in_pitch_, strip_.source_begin, taps, strip_.begin, strip_.end, channels,
          out + r * out_pitch_);
    }
    return;
  }
  for (int64_t r = count; r < batch; ++r) {
    memset(rows_in_ + r * in_pitch_, 0, size_t(in_count_) * sizeof(Number));
  }
  if constexpr (sizeof(Number) == 4) {
    if (const ShuffledTaps* shuffles = strip_.shuffles) {
      return kernels().resample.mix_shuffled[absolute][shuffles->is_wide](
          rows_in_, in_pitch_, *shuffles, out, out_pitch_);
    }
  }
  // With few channels the rows become the lanes, so no tap needs a gather.
  kernels_->rows_to_lanes(rows_in_, in_pitch_, in_count_, turned_in_);
  mix(turned_in_, strip_.source_begin, taps, strip_.begin, strip_.end, channels * batch,
      turned_out_);
  kernels_->lanes_to_rows(turned_out_, out_count_, out, out_pitch_);
}

// Returns an input row resampled along the width. A miss fills the cache with that row's batch.
template <class Number>
const Number* Pipeline<Number>::cached(int64_t source, int64_t way) {
  const auto place = [=](int64_t row) { return way * way_rows_ + (row & (way_rows_ - 1)); };
  const Slot& slot = slots_[size_t(place(source))];
  if (slot.source != source) {
    const int64_t first = source & -int64_t{batch_}, rows = grid_->rows_in();
    const int count = int(lesser<int64_t>(batch_, rows - first));
    const Convert widen = kernels_->widen[grid_->images.type][pass_ == Pass::kMagnitude];
    const int64_t bytes = in_count_ * size_of(grid_->images.type);
    const int64_t stride = grid_->input(1, 0) - grid_->input(0, 0);
    const char* in = grid_->input(first, strip_.source_begin);
    for (int r = 0; r < count; ++r, in += stride) {
      // A strip's rows are too short for the processor to see the next one coming.
      if (bytes < stride && first + r + 1 < rows) {
        for (int64_t line = 0; line < bytes; line += 64) __builtin_prefetch(in + stride + line);
      }
      widen(in, rows_in_ + r * in_pitch_, in_count_);
    }
    resample_width(cache_ + place(first) * out_pitch_, count);
    const bool rounded = pass_ != Pass::kWhole || was_rounded(cache_);
    // A short last batch still overwrites a whole batch of slots.
    for (int r = 0; r < batch_; ++r) {
      slots_[size_t(place(first + r))] = {r < count ? first + r : -1, rounded};
    }
  }
  rounded_ |= slot.rounded;
  return cache_ + place(source) * out_pitch_;
}

// The pass down the rows, for one group of output rows. A list of sources over kMostSources, which
// only a group of one row can have, is summed in parts, with turned_in_ as scratch.
template <class Number>
void Pipeline<Number>::sum_inputs(int64_t row, int count, Number* out) {
  list_sources(*grid_, cursor_, row, count, strip_.source_begin, sources_,
               [&](int64_t d, int64_t h) { return weight(d, h); });
  const int64_t sources = int64_t(sources_.size()), size = size_of(grid_->images.type);
  const auto combine =
      kernels_->combine_inputs[grid_->images.type][pass_ == Pass::kMagnitude][group_ > 1];
  const int64_t length = greater(in_count_, kShortestRow);
  int64_t done = 0;
  do {
    const int64_t part = lesser(kMostSources, sources - done);
    if (in_count_ < length) {
      padded_.assign(size_t(part * length * size), 0);
      for (int64_t i = 0; i < part; ++i) {
        const char*& start = sources_[size_t(done + i)].start;
        char* const copy = &padded_[size_t(i * length * size)];
        memcpy(copy, start, size_t(in_count_ * size));
        start = copy;
      }
    }
    combine(sources_.data() + done, part, length, ahead_, done ? turned_in_ : out, in_pitch_);
    for (int64_t i = 0; done && i < in_count_; ++i) out[i] += turned_in_[i];
  } while ((done += kMostSources) < sources);
}

template <class Number>
void Pipeline<Number>::make_batch(int64_t row, int count) {
  batch_begin_ = row, batch_end_ = row + count;
  for (int r = 0; r < count; r += group_) {
    sum_inputs(row + r, lesser(group_, count - r), rows_in_ + r * in_pitch_);
  }
  resample_width(rows_out_, count);
  rounded_ = pass_ != Pass::kWhole || was_rounded(rows_out_);
}

// Gives an output row as the resampled rows and weights that sum() adds up. It may work ahead on
// the output rows before `end`.
template <class Number>
const RowTerms<Number>& Pipeline<Number>::terms(int64_t row, int64_t end) {
  if (!width_first_) {
    if (row < batch_begin_ || row >= batch_end_) {
      make_batch(row, int(lesser<int64_t>(batch_, end - row)));
    }
    terms_.count = 1, terms_.weights[0] = 1;
    terms_.rows[0] = rows_out_ + (row - batch_begin_) * out_pitch_;
    return terms_;
  }
  rounded_ = pass_ != Pass::kWhole;
  int count = 0;
  grid_->for_each_source(cursor_.locate(*grid_, row), [&](int64_t source, int64_t d, int64_t h) {
    terms_.rows[count] = cached(source, grid_->depth.index[size_t(d)] & (ways_ - 1));
    terms_.weights[count++] = weight(d, h);
  });
  terms_.count = count;
  return terms_;
}

template <class Number>
const Number* Pipeline<Number>::sum() {
  if (terms_.count == 1 && terms_.weights[0] == 1) return terms_.rows[0];
  kernels_->combine(terms_, out_count_, rows_out_);
  if (pass_ == Pass::kWhole) rounded_ |= was_rounded(rows_out_);
  return rows_out_;
}

template class Pipeline<float>;
template class Pipeline<double>;

}  // namespace lowp
