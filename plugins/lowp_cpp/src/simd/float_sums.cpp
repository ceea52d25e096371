// Sums of formats that float holds, in up to three tries per chunk:
//   1. For 8 and 16 bits, groups of eight are added in float, and the groups in double.
//   2. All terms are added in double.
//   3. The second result stands, with an error bound.
// The processor's inexact flag tells whether a try was exact. It costs nothing per element, and
// proves ties and complete cancellation too.
#include "runtime/fpenv.h"
#include "simd/codec.h"
#include "simd/rows.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

constexpr int kStep = 2 * kLanes;

// A chunk is short enough that normal data seldom rounds in it. Longer significands round sooner.
template <Type T>
constexpr int64_t kChunk = T == kFloat16 ? 1024 : 4096;

template <Type T, bool Squares>
constexpr bool kGroupsInFloat = size_of(T) <= 2 && !Squares;

LOWP_INLINE bool should_try(Backoff& backoff) { return backoff.wait == 0 || --backoff.wait == 0; }

// After three failures in a row, the first try rests for a while.
LOWP_INLINE bool succeeded(Backoff& backoff, const void* results) {
  const bool exact = !was_rounded(results);
  backoff.failures = exact ? 0 : lesser(backoff.failures + 1, 3);
  if (backoff.failures == 3) backoff.wait = 16;
  return exact;
}

// kStep sums in double.
struct Lanes {
  F64 v[4];

  template <bool Squares>
  LOWP_INLINE void add(int i, F64 x) {
    v[i] = Squares ? multiply_add(x, x, v[i]) : add_aside(x, v[i]);
  }

  template <bool Squares>
  LOWP_INLINE void add(Pair<F32> x) {
    const Pair<F64> a = to_doubles(x.first), b = to_doubles(x.second);
    add<Squares>(0, a.first), add<Squares>(1, a.second);
    add<Squares>(2, b.first), add<Squares>(3, b.second);
  }

  template <Type T, bool Squares, bool InOrder>
  LOWP_INLINE void add_from(const char* in) {
    if constexpr (T == kFloat32) {
      for (int i = 0; i < 4; ++i) add<Squares>(i, load_as_doubles(in + i * kDoubleLanes * 4));
    } else if constexpr (InOrder) {
      add<Squares>({load_floats<T>(in), load_floats<T>(in + kLanes * size_of(T))});
    } else {
      add<Squares>(load_shuffled<T>(in));
    }
  }

  LOWP_INLINE void load_from(const double* from) {
    for (int i = 0; i < 4; ++i) v[i] = load<F64>(from + i * kDoubleLanes);
  }

  LOWP_INLINE void store_to(double* to) const {
    for (int i = 0; i < 4; ++i) store(to + i * kDoubleLanes, v[i]);
  }

  LOWP_INLINE F64 total() const { return (v[0] + v[1]) + (v[2] + v[3]); }
};

// The sum in float of the steps at address(First) ... address(First + Count - 1).
template <Type T, int Count, int First = 0, class Address>
LOWP_INLINE Pair<F32> group(Address address) {
  if constexpr (Count == 1) {
    return load_shuffled<T>(address(First));
  } else {
    const Pair<F32> a = group<T, Count / 2, First>(address);
    const Pair<F32> b = group<T, Count / 2, First + Count / 2>(address);
    return {add_aside(a.first, b.first), a.second + b.second};
  }
}

template <Type T, bool Squares, bool Grouped>
LOWP_INLINE double sum_chunk(const char* in, int64_t count) {
  constexpr int bytes = kStep * size_of(T);
  Lanes a{}, b{};
  if constexpr (Grouped) {
    for (; count >= 8 * kStep; count -= 8 * kStep, in += 8 * bytes) {
      a.add<false>(group<T, 8>([=](int i) { return in + i * bytes; }));
    }
  }
  for (; count >= 2 * kStep; count -= 2 * kStep, in += 2 * bytes) {
    a.add_from<T, Squares, false>(in);
    b.add_from<T, Squares, false>(in + bytes);
  }
  if (count >= kStep) a.add_from<T, Squares, false>(in), count -= kStep, in += bytes;
  if (count) b.add_from<T, Squares, false>(Padded<bytes>().fill(in, count * size_of(T)));
  return sum_lanes(a.total() + b.total());
}

template <Type T>
using Codes = Vector<std::make_signed_t<Word<T>>, kStep < kLanes * 4 / size_of(T)
                                                      ? kStep
                                                      : kLanes * 4 / size_of(T)>;

// Without their signs, codes order as their values do.
template <Type T>
LOWP_INLINE Codes<T> load_sizes(const char* in) {
  return load<Codes<T>>(in) & std::make_signed_t<Word<T>>(format_of(T).nan_code());
}

template <Type T>
double largest_magnitude(const char* in, int64_t count) {
  constexpr int64_t step = sizeof(Codes<T>);
  Codes<T> codes{};
  int64_t bytes = count * size_of(T);
  for (; bytes >= step; bytes -= step, in += step) codes = max(codes, load_sizes<T>(in));
  if (bytes) codes = max(codes, load_sizes<T>(Padded<step>().fill(in, bytes)));
  for (size_t i = 1; i < sizeof codes / size_of(T); ++i) codes[0] = greater(codes[0], codes[i]);
  return double(load_floats<T>(reinterpret_cast<const char*>(&codes))[0]);
}

template <Type T, bool Squares>
LOWP_INLINE Estimate<double> estimate_chunk(const char* in, int64_t count, Backoff& backoff) {
  double sum;
  if (kGroupsInFloat<T, Squares> && count >= 8 * kStep && should_try(backoff)) {
    sum = sum_chunk<T, Squares, kGroupsInFloat<T, Squares>>(in, count);
    if (succeeded(backoff, &sum)) return {sum, 0, 0};
  }
  sum = sum_chunk<T, Squares, false>(in, count);
  if (!was_rounded(&sum)) return {sum, 0, 0};
  // A term passes through its lane's additions, and at most eight more across the lanes.
  const double roundings = double(count / (2 * kStep) + 8);
  const double scale = Squares ? sum : double(count) * largest_magnitude<T>(in, count);
  Estimate<double> bounded{sum, 0, roundings * kUnitRoundoff * scale};
  was_rounded(&bounded);
  return bounded;
}

template <Type T, bool Squares>
Estimate<double> sum_run(const char* in, int64_t count, Backoff& backoff) {
  if (count <= kChunk<T>) return estimate_chunk<T, Squares>(in, count, backoff);
  // Joining chunks may raise the flag, so it is done for many at once.
  Estimate<double> total{}, chunks[32];
  while (count > 0) {
    int filled = 0;
    while (filled < 32 && count > 0) {
      const int64_t length = lesser(count, kChunk<T>);
      chunks[filled++] = estimate_chunk<T, Squares>(in, length, backoff);
      in += length * size_of(T), count -= length;
    }
    for (int i = 0; i < filled; ++i) total.add(chunks[i]);
    was_rounded(&total);
  }
  return total;
}

template <Type T, bool Squares, bool Grouped>
LOWP_INLINE void add_span(const char* const source[kTileRows], int64_t begin, int64_t end,
                          const double* before, double* after) {
  for_each_step<kStep, size_of(T)>(
      source, begin, end,
      [=](const char* const* rows, int64_t offset, int64_t lane) __attribute__((always_inline)) {
        Lanes sums;
        sums.load_from(before + lane);
        if constexpr (Grouped) {
          sums.add<false>(in_order<T>(group<T, kTileRows>([=](int r) { return rows[r] + offset; })));
        } else {
          for (int r = 0; r < kTileRows; ++r) sums.add_from<T, Squares, true>(rows[r] + offset);
        }
        sums.store_to(after + lane);
      });
}

// Each of the span's additions errs by at most a unit roundoff of the largest partial sum.
template <Type T, bool Squares>
void bound_span(const char* const source[kTileRows], int64_t begin, int64_t end,
                const double* after, double* error) {
  for_each_step<kStep, size_of(T)>(
      source, begin, end, [=](const char* const* rows, int64_t offset, int64_t lane) {
        Lanes largest{};
        if constexpr (!Squares) {
          Codes<T> codes[kStep * size_of(T) / sizeof(Codes<T>)] = {};
          for (Codes<T>& part : codes) {
            for (int r = 0; r < kTileRows; ++r) part = max(part, load_sizes<T>(rows[r] + offset));
            offset += int64_t(sizeof part);
          }
          largest.add_from<T, false, true>(reinterpret_cast<const char*>(codes));
        }
        for (int i = 0; i < 4; ++i, lane += kDoubleLanes) {
          const F64 partial = magnitude(load<F64>(after + lane)) + kTileRows * largest.v[i];
          store(error + lane, load<F64>(error + lane) + kTileRows * kUnitRoundoff * partial);
        }
      });
}

template <Type T, bool Squares>
void add_rows(const char* const rows[kTileRows], int64_t width, Tile& tile, Backoff& backoff) {
  // The sums move to the other array, so that a failed try has spoiled nothing.
  const double* before = tile.high();
  tile.current ^= 1;
  double* after = tile.high();
  constexpr int64_t span = kChunk<T> / kTileRows;
  for (int64_t begin = 0; begin < width; begin += span) {
    const int64_t end = lesser(width, begin + span);
    if (kGroupsInFloat<T, Squares> && should_try(backoff)) {
      add_span<T, Squares, kGroupsInFloat<T, Squares>>(rows, begin, end, before, after);
      if (succeeded(backoff, after)) continue;
    }
    add_span<T, Squares, false>(rows, begin, end, before, after);
    if (!was_rounded(after)) continue;
    tile.expand(width);
    bound_span<T, Squares>(rows, begin, end, after, tile.error);
    was_rounded(tile.error);
  }
}

template <Type T>
void add_to_bins(const char* in, int64_t count, int64_t lanes, double (*bins)[kBins]) {
  constexpr int block = kTilePadding;
  I32 first_bins{};
  for (int i = 0; i < kLanes; ++i) first_bins[i] = i * kBins;
  const auto add_block = [=](const char* from, double* to) __attribute__((always_inline)) {
    float values[block];
    uint32_t slots[block];
    double terms[block];
    for (int i = 0; i < block; i += kLanes) {
      const F32 x = load_floats<T>(from + i * size_of(T));
      store(values + i, x);
      store(slots + i, (I32(x) >> 27 & (kBins - 1)) + first_bins + i * kBins);
    }
    asm("" : "+m"(values));
    for (int i = 0; i < block; i += kDoubleLanes) store(terms + i, load_as_doubles(values + i));
    asm("" : "+m"(slots), "+m"(terms));
#pragma GCC unroll 32
    for (int i = 0; i < block; ++i) to[slots[i]] += terms[i];
  };
  double* const flat = reinterpret_cast<double*>(bins);
  int64_t lane = 0;
  for (; count >= block; count -= block, in += block * size_of(T)) {
    add_block(in, flat + lane * kBins);
    lane = lane + block == lanes ? 0 : lane + block;
  }
  if (count == 0) return;
  add_block(Padded<block * size_of(T)>().fill(in, count * size_of(T)), flat + lane * kBins);
}

template <Type... T>
void fill_types(ReduceKernels& table) {
  ((table.exact[T][0] = {sum_run<T, false>, add_rows<T, false>}), ...);
  ((table.exact[T][1] = {sum_run<T, true>, add_rows<T, true>}), ...);
  ((table.add_to_bins[T] = add_to_bins<T>), ...);
}

}  // namespace

void fill_float_sums(ReduceKernels& table) {
  fill_types<kFloat32, kFloat16, kBfloat16, kFloat8E4M3FN, kFloat8E5M2>(table);
}

}  // namespace lowp::LOWP_ISA
