// Each tile of outputs is estimated with an error bound, and rounded from both ends of the
// interval. Where the two differ, settle() sums that output again with no rounding.
#include "reduce/reduce.h"

#include <memory>

#include "cast.h"
#include "reduce/settle.h"
#include "runtime/isa.h"

namespace lowp {
namespace {

// Lanes start afresh after this many rows, as the error bound grows with the square of the count,
// and as float16 sums are then exact in double.
constexpr int64_t kSegmentRows = 4096;

struct Workspace {
  Tile total, lanes;
  alignas(64) double lower[kTileWidth], upper[kTileWidth];
  alignas(64) char codes[kTileWidth * 8], upper_codes[kTileWidth * 8];
  bool undecided[kTileWidth];
};

class Reducer {
 public:
  Reducer(const Problem& problem, bool fast)
      : problem_(problem),
        layout_(problem.layout),
        table_(kernels().reduce),
        fast_(fast && table_.fast[problem.in_type][problem.squares()].sum_runs),
        sums_((fast_ ? table_.fast : table_.exact)[problem.in_type][problem.squares()]),
        round_(kFloat64, problem.out_type),
        out_size_(size_of(problem.out_type)) {}

  // With several threads, they share the terms.
  void run(Range outputs, int threads) const {
    Workspace& space = scratch<Workspace>();
    const int64_t terms = layout_.reduced.count(), count = outputs.size();
    if (threads == 1) {
      estimate(outputs, {0, terms}, space.total, space.lanes);
    } else {
      const int64_t share = round_up<int64_t>(ceil_div<int64_t>(terms, 2 * threads), kTileRows);
      const size_t tasks = size_t(ceil_div(terms, share));
      const std::unique_ptr<Tile[]> parts(new Tile[tasks]);
      parallel_for(int64_t(tasks), threads, [&](int64_t task) {
        estimate(outputs, {task * share, lesser(terms, (task + 1) * share)}, parts[size_t(task)],
                 scratch<Workspace>().lanes);
      });
      space.total.reset(count);
      for (size_t i = 0; i < tasks; ++i) table_.merge(space.total, parts[i]);
    }
    if (!decide(space, count)) settle(problem_, outputs, space.undecided, space.codes, threads);
    const char* codes = space.codes;
    layout_.kept.for_each_stretch(outputs.begin, outputs.end, [&](int64_t, int64_t at, int64_t n) {
      copy_strided(codes, out_size_, layout_.out + at, layout_.kept.inner().out_stride, n,
                   out_size_);
      codes += n * out_size_;
    });
  }

 private:
  void estimate(Range outputs, Range terms, Tile& total, Tile& lanes) const {
    total.reset(outputs.size());
    clear_inexact_flag();
    if (layout_.walk == Walk::kRuns) return estimate_runs(outputs, terms, total, lanes);
    const int64_t count = outputs.size(), width = layout_.row_width(count);
    const int64_t segment = kSegmentRows * (width / count);
    Backoff backoff;
    for (int64_t begin = terms.begin; begin < terms.end; begin += segment) {
      const bool direct = begin == terms.begin && width == count;
      Tile& tile = direct ? total : lanes;
      if (!direct) lanes.reset(width);
      layout_.for_each_rows(outputs, {begin, lesser(terms.end, begin + segment)},
                            [&](const char* const* rows) { sums_.add_rows(rows, tile, backoff); });
      if (direct) continue;
      fold(lanes, total);
      clear_inexact_flag();
    }
  }

  // Lane i belongs to output i % total.width.
  void fold(Tile& lanes, Tile& total) const {
    if (lanes.width == total.width) return table_.merge(total, lanes);
    total.expand();
    for (int64_t i = 0; i < total.width; ++i) {
      total.set(i, join(total.get(i), lanes, {i, lanes.width}, total.width));
    }
  }

  static Estimate<double> join(Estimate<double> sum, const Tile& tile, Range lanes, int64_t step) {
    for (int64_t lane = lanes.begin; lane < lanes.end; lane += step) sum.add(tile.get(lane));
    return sum;
  }

  void estimate_runs(Range outputs, Range terms, Tile& total, Tile& pieces) const {
    const int64_t stride = layout_.kept.inner().in_stride, size = layout_.in_size;
    const bool one_run = layout_.reduced.rank() == 1 && terms.size() <= sums_.longest_run &&
                         layout_.reduced.inner().in_stride == size;
    Backoff backoff;
    int64_t lane = 0;
    layout_.kept.for_each_stretch(outputs.begin, outputs.end, [&](int64_t at, int64_t, int64_t n) {
      const char* origin = layout_.in + at;
      if (one_run) {
        sums_.sum_runs({origin + terms.begin * size, stride, n, terms.size()}, total, lane,
                       backoff);
      } else {
        total.expand();
        for (int64_t i = 0; i < n; ++i) {
          total.set(lane + i, estimate_in_pieces(origin + i * stride, terms, pieces, backoff));
        }
      }
      lane += n;
    });
  }

  // Joining pieces may raise the inexact flag, so it is done for many at once.
  Estimate<double> estimate_in_pieces(const char* origin, Range terms, Tile& pieces,
                                      Backoff& backoff) const {
    constexpr int64_t capacity = 64;
    Estimate<double> sum{};
    int64_t filled = 0;
    const auto flush = [&] {
      sum = join(sum, pieces, {0, filled}, 1);
      was_rounded(&sum);
      filled = 0;
    };
    for_each_run(origin, layout_.reduced, layout_.in_size, terms.begin, terms.end,
                 [&](const char* run, int64_t rest) {
                   while (rest > 0) {
                     if (filled == 0) pieces.reset(capacity);
                     const int64_t length = lesser(rest, sums_.longest_run);
                     const int64_t bytes = length * layout_.in_size;
                     const int64_t count = lesser(rest / length, capacity - filled);
                     sums_.sum_runs({run, bytes, count, length}, pieces, filled, backoff);
                     run += count * bytes, rest -= count * length, filled += count;
                     if (filled == capacity) flush();
                   }
                 });
    flush();
    return sum;
  }

  // Rounds the estimates into space.codes. If some are undecided, marks them and returns false.
  bool decide(Workspace& space, int64_t count) const {
    const Reduction reduction = problem_.reduction;
    if (space.total.plain && (reduction == kSum || reduction == kSumOfSquares)) {
      round_(space.total.high(), space.codes, count);
      return true;
    }
    const Enclosure how{reduction, layout_.reduced.count(), problem_.out_type == kFloat64,
                        problem_.in_type != kFloat64, fast_};
    table_.enclose(space.total, how, space.lower, space.upper);
    round_(space.lower, space.codes, count);
    round_(space.upper, space.upper_codes, count);
    if (memcmp(space.codes, space.upper_codes, size_t(count * out_size_)) == 0) return true;
    with_word(out_size_, [&](auto word) {
      for (size_t i = 0, size = sizeof word; i < size_t(count); ++i) {
        space.undecided[i] = memcmp(space.codes + i * size, space.upper_codes + i * size, size);
      }
    });
    return false;
  }

  const Problem& problem_;
  const Layout& layout_;
  const ReduceKernels& table_;
  const bool fast_;
  const SumKernels& sums_;
  const Converter round_;
  const int out_size_;
};

// The mean of no terms is NaN, and the other reductions are zero.
void fill_empty(const Problem& problem) {
  const Layout& layout = problem.layout;
  const double value = problem.reduction == kMean ? __builtin_nan("") : 0;
  char code[8];
  Converter(kFloat64, problem.out_type)(&value, code, 1);
  layout.kept.for_each_stretch(0, layout.kept.count(), [&](int64_t, int64_t at, int64_t n) {
    copy_strided(code, 0, layout.out + at, layout.kept.inner().out_stride, n,
                 size_of(problem.out_type));
  });
}

}  // namespace

void reduce(Reduction reduction, const Array& in, const Array& out, uint64_t axes, bool fast,
            int max_threads) {
  const IeeeScope scope;
  const Problem problem{Layout(in, out, axes), reduction, in.type, out.type};
  const Layout& layout = problem.layout;
  const int64_t outputs = layout.kept.count(), terms = layout.reduced.count();
  if (outputs == 0 || terms == 0) return fill_empty(problem);
  const int threads = threads_for(outputs * terms * layout.in_size, max_threads);

  // Outputs that are read in place come in stretches, which a tile may not straddle.
  const bool in_place = layout.walk == Walk::kColumns || layout.walk == Walk::kInterleaved;
  const int64_t stretch = in_place ? layout.kept.inner().size : outputs;
  int64_t width = layout.walk == Walk::kGathered ? 256 : kTileWidth;
  if (layout.walk == Walk::kRuns && threads > 1) {
    width = lesser(width, ceil_div<int64_t>(outputs, 8 * threads));
  }
  const int64_t per_stretch = ceil_div(stretch, width), tiles = outputs / stretch * per_stretch;
  const auto tile = [=](int64_t i) {
    const int64_t start = i / per_stretch * stretch, begin = start + i % per_stretch * width;
    return Range{begin, lesser(begin + width, start + stretch)};
  };

  const Reducer reducer(problem, fast);
  const bool unbalanced = tiles < 4 * threads && tiles % threads != 0;
  if (unbalanced && terms >= 16 * threads) {
    // Each part takes a tile of memory, which this limit keeps to a few MiB.
    for (int64_t i = 0; i < tiles; ++i) reducer.run(tile(i), lesser(threads, 64));
    return;
  }
  const int64_t share = ceil_div<int64_t>(tiles, 8 * threads);
  parallel_for(ceil_div(tiles, share), threads, [&](int64_t task) {
    for (int64_t i = task * share; i < lesser(tiles, (task + 1) * share); ++i) {
      reducer.run(tile(i), 1);
    }
  });
}

}  // namespace lowp
