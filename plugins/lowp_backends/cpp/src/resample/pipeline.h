// Produces the rows of an interpolation, not yet rounded, for one strip of columns. It makes two
// passes in float or double: one along the width, and one down the rows.
#pragma once

#include "resample/grid.h"
#include "runtime/pool.h"

namespace lowp {

// Output columns [begin, end), and the input columns [source_begin, source_end) that they read.
struct Strip {
  int64_t begin, end, source_begin, source_end;
  // For floats, or null.
  const ShuffledTaps* shuffles;
  const ByteTaps* bytes;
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

  // An output row, of which the pass down the rows may be yet to come. Rows before `end` may be
  // made along with it. Good until the next call.
  const RowTerms<Number>& terms(int64_t row, int64_t end);
  // That row, complete.
  const Number* sum();
  // Whether it has whole weights, and nothing that it comes from was rounded. The inexact flag
  // should be clear before each row.
  bool is_exact() const { return !rounded_; }

 private:
  Number weight(int64_t d, int64_t h) const;
  void make_batch(int64_t row, int count);
  void sum_inputs(int64_t row, int count, Number* out);
  void sum_bytes(int64_t row, Number* out);
  const Number* cached(int64_t source, int64_t way);
  void resample_width(Number* out, int count);

  const Grid* grid_;
  const PassKernels<Number>* kernels_;
  const double *deep_, *high_;
  int batch_;
  Strip strip_;
  Pass pass_;
  RowCursor cursor_;
  RowTerms<Number> terms_;
  bool rounded_;
  int64_t in_count_, out_count_, in_pitch_, out_pitch_, ahead_;
  Buffer<Number> storage_;
  Number *rows_in_, *rows_out_, *turned_in_, *turned_out_;

  // Width comes first where there are more output rows than input rows. A cache then holds
  // resampled rows, in a way for each slice that an output reads.
  bool width_first_;
  struct Slot {
    int64_t source;
    bool rounded;
  };
  std::vector<Slot> slots_;
  int64_t way_rows_, ways_;
  Number* cache_;

  // Otherwise whole batches of output rows are made.
  int64_t batch_begin_, batch_end_;
  int group_;
  std::vector<SourceRow<Number>> sources_;
  std::vector<char> padded_;
};

}  // namespace lowp
