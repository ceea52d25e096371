// Strided arrays, and loops over them that hand kernels contiguous memory.
#pragma once

#include "lowp/format.h"

namespace lowp {

constexpr int kMaxRank = 64;  // NumPy's limit

// Strides are in bytes, and may be zero or negative. Data need not be aligned.
struct Array {
  char* data;
  Type type;
  int rank;
  const int64_t* shape;
  const int64_t* strides;
};

struct Axis {
  int64_t size, in_stride, out_stride;
};

// Nested loops, outermost first.
class Loops {
 public:
  void add(Axis axis);
  // Orders the loops by falling stride and fuses neighbours. Leaves at least one.
  void arrange(int64_t Axis::* stride);

  int64_t count() const { return count_; }
  int rank() const { return rank_; }
  const Axis& operator[](int i) const { return axes_[i]; }
  const Axis& inner() const { return axes_[rank_ - 1]; }

  // Calls visit(in_offset, out_offset, length) for each stretch of the inner loop among elements
  // [begin, end), counted in the loops' order. Offsets are in bytes. arrange() must come first.
  template <class Visit>
  void for_each_stretch(int64_t begin, int64_t end, Visit visit) const {
    if (begin >= end) return;
    const Axis& last = inner();
    if (rank_ == 1) return visit(begin * last.in_stride, begin * last.out_stride, end - begin);
    int64_t index[kMaxRank], in = 0, out = 0, skip = begin % last.size, rest = begin / last.size;
    for (int d = rank_ - 2; d >= 0; rest /= axes_[d--].size) {
      index[d] = rest % axes_[d].size;
      in += index[d] * axes_[d].in_stride, out += index[d] * axes_[d].out_stride;
    }
    for (; begin < end; skip = 0) {
      const int64_t length = lesser(last.size - skip, end - begin);
      visit(in + skip * last.in_stride, out + skip * last.out_stride, length);
      begin += length;
      for (int d = rank_ - 2; d >= 0; --d) {
        in += axes_[d].in_stride, out += axes_[d].out_stride;
        if (++index[d] < axes_[d].size) break;
        in -= index[d] * axes_[d].in_stride, out -= index[d] * axes_[d].out_stride;
        index[d] = 0;
      }
    }
  }

 private:
  Axis axes_[kMaxRank];
  int rank_ = 0;
  int64_t count_ = 1;
};

// Calls body with a value of the unsigned type that has this many bytes.
template <class Body>
LOWP_INLINE void with_word(int size, Body body) {
  switch (size) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    default: return body(uint64_t{});
  }
}

// Stores a value of this type, given by its bits.
LOWP_INLINE void store_code(char* to, uint64_t code, Type type) {
  with_word(size_of(type), [=](auto word) {
    word = decltype(word)(code);
    memcpy(to, &word, sizeof word);
  });
}

// Copies elements of `size` bytes. Dense copies and fills have quicker paths, from a length that is
// a rough choice.
LOWP_INLINE void copy_strided(const char* in, int64_t in_stride, char* out, int64_t out_stride,
                              int64_t count, int size) {
  if (in_stride == size && out_stride == size && count > 8) {
    memcpy(out, in, size_t(count * size));
    return;
  }
  with_word(size, [=](auto word) {
    if (in_stride == 0 && out_stride == size && count > 8) {
      memcpy(&word, in, sizeof word);
      for (size_t i = 0; i < size_t(count); ++i) memcpy(out + i * sizeof word, &word, sizeof word);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      memcpy(out + i * out_stride, in + i * in_stride, sizeof word);
    }
  });
}

// Calls visit(pointer, length) on contiguous runs that hold elements [begin, end) in order. Long
// contiguous stretches are read in place, and the others packed first, to spare calls. The 256
// elements and 4096 bytes are rough choices.
template <class Visit>
void for_each_run(const char* base, const Loops& loops, int size, int64_t begin, int64_t end,
                  Visit visit) {
  const Axis& inner = loops.inner();
  if (inner.in_stride == size && (loops.rank() == 1 || inner.size >= 256)) {
    return loops.for_each_stretch(
        begin, end, [&](int64_t offset, int64_t, int64_t length) { visit(base + offset, length); });
  }
  alignas(64) char packed[4096];
  const int64_t capacity = int64_t(sizeof packed) / size;
  for (; begin < end; begin += capacity) {
    int64_t filled = 0;
    loops.for_each_stretch(
        begin, lesser(end, begin + capacity), [&](int64_t offset, int64_t, int64_t length) {
          copy_strided(base + offset, inner.in_stride, packed + filled * size, size, length, size);
          filled += length;
        });
    visit(packed, filled);
  }
}

}  // namespace lowp
