// The separable passes, in float or double, over a strip of columns.
#pragma once

#include "resample/buffer.h"
#include "resample/grid.h"

namespace lowp {

// Output columns [begin, end), and the input columns [source_begin, source_end) that they read.
struct Strip {
  int64_t begin, end, source_begin, source_end;
  const ShuffledTaps* shuffles;  // for floats, or null
};

enum class Pass {
  kWhole,      // whole weights: the result still has to be divided
  kRounded,    // rounded weights
  kMagnitude,  // those on absolute weights and inputs, which bounds their error
};

template <class Number>
class Pipeline {
 public:
  void start(const Grid& grid, Strip strip, Pass pass);

  // How many rows to compute at once. Doubles can always take a whole batch.
  int step() const { return width_first_ ? 1 : batch_; }
  // Output rows from `row` on, pitch() apart. Good until the next call. With whole weights it is
  // null if a double was rounded.
  const Number* compute(int64_t row, int count);
  // Whether those had whole weights, and nothing that they come from was rounded.
  bool is_exact() const { return !rounded_; }
  int64_t pitch() const { return out_pitch_; }

 private:
  bool sum_rows_in_float(int64_t row, Number* out);
  void sum_rows(int64_t row, Number* out);
  const void* cached(int64_t source);
  void load(int64_t source, Convert widen, void* out) const;
  void resample_width(const Number* in, Number* out, int count);

  const Grid* grid_;
  const PassKernels<Number>* kernels_;
  int batch_;
  Strip strip_;
  Pass pass_;
  // Width comes first where there are more output rows than input rows, and the cache then holds
  // resampled rows. Otherwise it holds input rows as floats.
  bool width_first_;
  int64_t in_count_, out_count_, in_pitch_, out_pitch_, slot_pitch_, ahead_;
  Backoff in_float_;
  bool rounded_;
  struct Slot {
    int64_t source;
    bool rounded;
  };
  std::vector<Slot> slots_;
  Buffer<Number> storage_;
  Number *cache_, *rows_in_, *rows_out_, *turned_in_, *turned_out_;
};

}  // namespace lowp
