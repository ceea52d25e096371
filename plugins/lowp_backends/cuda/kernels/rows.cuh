// How the softmax and norm kernels share out contiguous rows: a team of threads takes each. A
// second, precise launch takes the rows that the first left undecided, and the host takes the rest.
//
// A row is undecided, or open, if an error bound cannot tell how one of its results rounds. A team
// has `lanes` threads, each of which loads a group of kGroup codes (elements' bits) at once.
#pragma once

#include "lowp/bounded.h"
#include "teams.cuh"
#include "walk.cuh"

namespace lowp::cuda {

struct Rows {
  const char* in;
  char* out;
  // Launch n, 0 or 1, sets bit n of open[1 + i] if it leaves row i undecided, and of open[0] too.
  uint32_t* open;
  int64_t count, width, lanes;  // rows, elements in a row, and threads in a team
  Walk walk;                    // a row's sizes and strides, by which its elements are loaded

  // One thread's view of a row: its first element, and whether it leads the team. A thread with no
  // row has `end` 0, and still takes part, to meet the block's barriers.
  struct Row {
    int64_t number, first, end;
    bool leads;
  };

  // Calls visit(row) in each thread of the row's team. `visit` returns whether it decided its part.
  // In the precise launch a team is a whole block, so skipping a row skips no other team's barrier.
  template <bool Precise, class Visit>
  LOWP_DEVICE void for_each_row(Visit visit) const {
    if (Precise && !(open[0] & 1)) return;
    in_teams(count, int(lanes), [&](int64_t number, int lane, bool exists) {
      if (Precise && !(open[1 + number] & 1)) return;
      if (visit(Row{number, kGroup * lane, exists ? width : 0, exists && lane == 0}) || !exists)
        return;
      atomicOr(open, 1u + Precise), atomicOr(open + 1 + number, 1u + Precise);
    });
  }

  // Calls visit(place, group) on this thread's part of a row. Codes past the row's end are zero.
  template <Type T, class Visit>
  LOWP_DEVICE void for_each_group(Row row, Visit visit) const {
    walk.for_each_group<Word<T>>(in + row.number * width * size_of(T), row.first, row.end,
                                 kGroup * lanes, visit);
  }

  template <Type T, class Visit>
  LOWP_DEVICE void for_each_code(Row row, Visit visit) const {
    for_each_group<T>(row, [&](int64_t at, Group<Word<T>> codes) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        if (at + i < width) visit(codes.at[i]);
      }
    });
  }

  // `change` takes a group's place and replaces its codes.
  template <Type T, class Change>
  LOWP_DEVICE void map_groups(Row row, Change change) const {
    const int64_t start = row.number * width * size_of(T);
    for (int64_t at = row.first; at < row.end; at += kGroup * lanes) {
      Group<Word<T>> codes = walk.load<Word<T>>(in + start, at, width);
      change(at, codes);
      store(out + start, at, width, codes, width % kGroup == 0);
    }
  }

  // Stores the result of an op that has one for each row, and returns whether it is decided.
  template <Type T>
  LOWP_DEVICE bool store_one(Row row, Decision decision) const {
    reinterpret_cast<Word<T>*>(out)[row.number] = Word<T>(decision.code);
    return decision.is_made;
  }

  // The error of a team's plain sum in double, relative to the sum of the terms' magnitudes. A
  // thread makes about width / lanes additions, and 32 covers its last group and joining the team's
  // sums.
  LOWP_DEVICE double sum_error() const { return double(width / lanes + 32) * kUnitRoundoff; }
};

}  // namespace lowp::cuda
