// Implements settle(), a reduction's last stage: it sums, with no rounding, the outputs whose
// estimates were too uncertain to round (undecided, or open). Terms of 32 bits or fewer are added
// as integers into bins by exponent, which is quick, and the bins then go into an ExactSum, a long
// fixed-point integer. Doubles and squares go into the ExactSum directly.
//
// Bin b takes 16 binades, in units of 2^(16 b - 150), and has kBinLanes separate sums, or lanes.
// The sum of up to kBinCapacity terms in a bin fits a double.
#include <algorithm>
#include <mutex>

#include "cast.h"
#include "lowp/exact_sum.h"
#include "reduce/stages.h"
#include "runtime/isa.h"

namespace lowp {
namespace {

// This many neighbouring outputs are settled in one pass, with their bins in the first-level cache.
constexpr int64_t kGroup = 128;

// Each thread's exact sums. They are left empty after each use.
struct Accumulators {
  ExactSum sums[kGroup];
  Bins bins[kTileWidth / kBinLanes] = {};
  Tile pieces;
  alignas(64) double values[kTileRows * kTileWidth];
};

// Where the threads' parts meet.
struct Totals {
  ExactSum sums[kGroup];
};

class Summation {
 public:
  explicit Summation(const Problem& problem)
      : problem_(problem),
        layout_(problem.layout),
        widen_(problem.in_type, kFloat64),
        add_to_bins_(problem.squares() ? nullptr : kernels().reduce.add_to_bins[problem.in_type]) {}

  // Adds one output's terms to space.sums[0]. With `false`, add_to_bins_ uses only bins[0].
  void along(int64_t output, Range terms, Accumulators& space) const {
    const char* origin = layout_.origin(output);
    const int size = layout_.in_size;
    // Under 32 terms (a rough choice) do not repay emptying the bins. In a long sum, each run of
    // contiguous terms is first tried in plain doubles. `tries` pauses that after failures, and a
    // wait of INT32_MAX turns it off.
    if (add_to_bins_ && terms.size() >= 32) {
      Backoff tries;
      if (!settles_in_pieces(problem_)) tries.wait = INT32_MAX;
      for (int64_t begin = terms.begin; begin < terms.end; begin += kBinCapacity) {
        for_each_run(origin, layout_.reduced, size, begin, lesser(terms.end, begin + kBinCapacity),
                     [&](const char* run, int64_t length) {
                       if (tries.should_try() && tries.note(add_if_exact(run, length, space)))
                         return;
                       add_to_bins_(run, length, space.bins, false);
                     });
        drain(space, kBinLanes, 1);
        heed_signals(lesser(terms.size(), kBinCapacity));
      }
      return;
    }
    for_each_run(origin, layout_.reduced, size, terms.begin, terms.end,
                 [&](const char* run, int64_t length) {
                   for (int64_t done = 0; done < length; done += kTileWidth) {
                     const int64_t count = lesser(kTileWidth, length - done);
                     heed_signals(count);
                     widen_(run + done * size, space.values, count);
                     add(space.sums[0], space.values, count, 1);
                   }
                 });
  }

  // Adds the terms of neighbouring outputs to space.sums. They come as rows of `width` lanes, of
  // which lane i belongs to output i % count. `true` gives each lane its own bins.
  void across(Range outputs, Range terms, Accumulators& space) const {
    const int64_t count = outputs.size(), width = layout_.row_width(count);
    for (int64_t begin = terms.begin; begin < terms.end; begin += kBinCapacity) {
      const Range part{begin, lesser(terms.end, begin + kBinCapacity)};
      layout_.for_each_rows(outputs, part, [&](const char* const* rows) {
        // Rows are far apart, so the processor does not foresee the next ones.
        const uintptr_t next = kTileRows * (uintptr_t(rows[1]) - uintptr_t(rows[0]));
        for (int r = 0; r < kTileRows; ++r) {
          for (int64_t line = 0; line < width * layout_.in_size; line += 64) {
            __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(rows[r] + line) + next));
          }
          if (add_to_bins_) {
            add_to_bins_(rows[r], width, space.bins, true);
          } else {
            widen_(rows[r], space.values + r * width, width);
          }
        }
        if (add_to_bins_) return;
        for (int64_t i = 0; i < count; ++i) {
          add(space.sums[i], space.values + i, kTileRows * width / count, count);
        }
      });
      if (add_to_bins_) drain(space, width, count);
    }
  }

  // Rounds one output into `code`. Infinite and NaN terms are summed apart, and override the rest.
  void finish(ExactSum& sum, char* code) const {
    const Format format = format_of(problem_.out_type);
    Real result = sum.total();
    if (problem_.reduction == kMean) result = divide(result, uint64_t(layout_.reduced.count()));
    if (problem_.reduction == kNorm) result = square_root(result);
    const double special = sum.special();
    store_code(code, special != 0 ? code_of_special(format, special) : round_to(format, result),
               problem_.out_type);
  }

 private:
  void add(ExactSum& sum, const double* values, int64_t count, int64_t step) const {
    if (problem_.squares()) return sum.accumulate<true>(values, count, step);
    sum.accumulate<false>(values, count, step);
  }

  // Sums a run in double, and adds that to space.sums[0] only if nothing was rounded (`plain`).
  bool add_if_exact(const char* run, int64_t length, Accumulators& space) const {
    const SumKernels& kernel = kernels().reduce.exact[problem_.in_type][0];  // 0: not squares
    const int64_t piece = lesser(length, kLongestRun), count = length / piece;
    if (count * piece != length) return false;
    Backoff backoff;
    space.pieces.reset(count);
    clear_inexact_flag();
    kernel.sum_runs({run, piece * layout_.in_size, count, piece}, space.pieces, 0, backoff);
    if (space.pieces.plain) space.sums[0].add_all(space.pieces.high(), count);
    return space.pieces.plain;
  }

  // Empties the bins into space.sums. An output's lanes hold at most kBinCapacity terms together,
  // so their sum too is exact in a double.
  static void drain(Accumulators& space, int64_t lanes, int64_t outputs) {
    for (int64_t i = 0; i < outputs; ++i) {
      double values[kBins], unit = 0x1p-150;
      for (int b = 0; b < kBins; ++b, unit *= 0x1p16) {
        int64_t sum = 0;
        if (outputs == 1 && lanes == kBinLanes) {
          for (int64_t part : space.bins[0].sums[b]) sum += part;
        } else {
          for (size_t lane = size_t(i); lane < size_t(lanes); lane += size_t(outputs)) {
            sum += space.bins[lane / kBinLanes].sums[b][lane % kBinLanes];
          }
        }
        values[b] = double(sum) * unit;
      }
      space.sums[i].add_all(values, kBins);
    }
    memset(space.bins, 0, size_t(ceil_div<int64_t>(lanes, kBinLanes)) * sizeof(Bins));
  }

  const Problem& problem_;
  const Layout& layout_;
  const Converter widen_;
  const AddToBins add_to_bins_;
};

}  // namespace

void settle(const Problem& problem, Range outputs, const bool* undecided, char* codes,
            int threads) {
  const Summation summation(problem);
  const int64_t terms = problem.layout.reduced.count();
  Accumulators& local = scratch<Accumulators>();

  // Runs add(terms, space) over all terms, and rounds the `count` sums from `first` on.
  const auto solve = [&](int64_t first, int64_t count, auto add) {
    ExactSum* sums = local.sums;
    if (threads == 1) {
      add(Range{0, terms}, local);
    } else {
      sums = scratch<Totals>().sums;
      std::mutex lock;
      const int64_t share = ceil_div<int64_t>(terms, 2 * threads);
      parallel_for(ceil_div(terms, share), threads, [&](int64_t task) {
        Accumulators& space = scratch<Accumulators>();
        add(Range{task * share, lesser(terms, (task + 1) * share)}, space);
        const std::lock_guard<std::mutex> guard(lock);
        for (int64_t i = 0; i < count; ++i) sums[i].absorb(space.sums[i]);
      });
    }
    for (int64_t i = 0; i < count; ++i) {
      if (undecided[first + i]) {
        summation.finish(sums[i], codes + (first + i) * size_of(problem.out_type));
      }
      sums[i].clear();
    }
  };

  for (int64_t first = 0; first < outputs.size(); first += kGroup) {
    const int64_t count = lesser(kGroup, outputs.size() - first), start = outputs.begin + first;
    const int64_t open = std::count(undecided + first, undecided + first + count, true);
    // Every walk (order of reading) but kRuns has outputs side by side. If over an eighth are then
    // open, one pass over the group beats a pass for each. That and the 16 are rough choices.
    if (problem.layout.walk != Walk::kRuns && terms >= 16 && open * 8 > count) {
      solve(first, count, [&](Range part, Accumulators& space) {
        summation.across({start, start + count}, part, space);
      });
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      if (!undecided[first + i]) continue;
      solve(first + i, 1,
            [&](Range part, Accumulators& space) { summation.along(start + i, part, space); });
    }
  }
}

}  // namespace lowp
