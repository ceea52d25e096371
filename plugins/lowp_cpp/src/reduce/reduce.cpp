// Each tile of outputs is estimated with an error bound, and rounded from both ends of the
// interval. Where the two differ, settle() sums that output again with no rounding.
#include "reduce/reduce.h"

#include <memory>

#include "cast.h"
#include "reduce/settle.h"
#include "runtime/isa.h"

namespace lowp {
namespace {

// Lanes start afresh after this many rows, as the error bound grows with the square of the count.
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
        fast_(fast && table_.fast[problem.in_type][problem.squares()].sum_run),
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
      for (size_t i = 0; i < tasks; ++i) table_.merge(space.total, parts[i], count);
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
    if (layout_.walk == Walk::kRuns) return estimate_runs(outputs, terms, total);
    const int64_t count = outputs.size(), width = layout_.row_width(count);
    const int64_t segment = kSegmentRows * (width / count);
    Backoff backoff;
    for (int64_t begin = terms.begin; begin < terms.end; begin += segment) {
      const bool direct = begin == terms.begin && width == count;
      Tile& tile = direct ? total : lanes;
      if (!direct) lanes.reset(width);
      layout_.for_each_rows(outputs, {begin, lesser(terms.end, begin + segment)},
                            [&](const char* const* rows) {
                              sums_.add_rows(rows, width, tile, backoff);
                            });
      if (direct) continue;
      fold(lanes, width, total, count);
      clear_inexact_flag();
    }
  }

  void fold(Tile& lanes, int64_t width, Tile& total, int64_t count) const {
    if (width == count) return table_.merge(total, lanes, count);
    total.expand(count);
    for (int64_t i = 0; i < count; ++i) {
      Estimate<double> sum = total.get(i);
      for (int64_t lane = i; lane < width; lane += count) sum.add(lanes.get(lane));
      total.set(i, sum);
    }
  }

  void estimate_runs(Range outputs, Range terms, Tile& total) const {
    total.expand(outputs.size());
    Backoff backoff;
    int64_t lane = 0;
    layout_.kept.for_each_stretch(outputs.begin, outputs.end, [&](int64_t at, int64_t, int64_t n) {
      for (; n > 0; --n, at += layout_.kept.inner().in_stride) {
        Estimate<double> sum{};
        bool first = true;
        for_each_run(layout_.in + at, layout_.reduced, layout_.in_size, terms.begin, terms.end,
                     [&](const char* run, int64_t length) {
                       const Estimate<double> part = sums_.sum_run(run, length, backoff);
                       if (first) {
                         sum = part, first = false;
                       } else {
                         sum.add(part), was_rounded(&sum);
                       }
                     });
        total.set(lane++, sum);
      }
    });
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
    table_.enclose(space.total, count, how, space.lower, space.upper);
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
