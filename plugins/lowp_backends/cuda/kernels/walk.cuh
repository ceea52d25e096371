// Reads and writes strided arrays in groups of eight elements. A group is dense if its elements are
// adjacent and aligned. It is then loaded in vectors of 128 bits, or 64 for 8-bit elements.
#pragma once

#include "codec.cuh"

namespace lowp::cuda {

constexpr int kGroup = 8, kMostAxes = 32;  // as GROUP and _MOST_AXES in walks.py, which packs Walks
// How many loads a thread issues together, a rough choice. One alone does not keep the memory busy.
constexpr int kAhead = 4;

template <class Element>
struct alignas(sizeof(Element) == 1 ? 8 : 16) Group {
  Element at[kGroup];
};

// Calls visit(n, group) on kAhead dense groups that lie `step` bytes apart, after loading them all.
template <class Element, class Visit>
LOWP_DEVICE void load_ahead(const char* from, int64_t step, Visit visit) {
  Group<Element> groups[kAhead];
#pragma unroll
  for (int n = 0; n < kAhead; ++n)
    groups[n] = *reinterpret_cast<const Group<Element>*>(from + n * step);
#pragma unroll
  for (int n = 0; n < kAhead; ++n) visit(n, groups[n]);
}

// An array's sizes and strides, the innermost axis first, which turn an element's number into its
// offset in bytes.
struct Walk {
  // What holds for every group that starts at a multiple of kGroup: nothing, that it is dense, or
  // that it repeats one broadcast element.
  enum Mode { kScattered, kDense, kRepeated };
  int64_t mode, rank, size[kMostAxes], stride[kMostAxes];

  LOWP_DEVICE int64_t offset(int64_t index) const {
    return rank == 1 ? index * stride[0] : nested_offset(index);
  }

  __device__ __noinline__ int64_t nested_offset(int64_t index) const {
    int64_t total = 0;
    for (int d = 0; d + 1 < rank; ++d) total += take_digit(index, size[d]) * stride[d];
    return total + index * stride[rank - 1];
  }

  // The group of elements from `first` on. Those at `end` and beyond are zero.
  template <class Element>
  LOWP_DEVICE Group<Element> load(const char* data, int64_t first, int64_t end) const {
    if (mode == kDense && first + kGroup <= end) {
      return *reinterpret_cast<const Group<Element>*>(data + offset(first));
    }
    Group<Element> group;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      group.at[i] = first + i >= end ? Element(0)
                    : i && mode == kRepeated
                        ? group.at[0]
                        : *reinterpret_cast<const Element*>(data + offset(first + i));
    }
    return group;
  }

  // Calls visit(at, group) for at = first, first + step and so on, up to `end`.
  template <class Element, class Visit>
  LOWP_DEVICE void for_each_group(const char* data, int64_t first, int64_t end, int64_t step,
                                  Visit visit) const {
    constexpr int64_t bytes = sizeof(Element);
    if (mode == kDense && rank == 1) {
      for (; first + (kAhead - 1) * step + kGroup <= end; first += kAhead * step) {
        load_ahead<Element>(data + first * bytes, step * bytes,
                            [&](int n, Group<Element> group) { visit(first + n * step, group); });
      }
    }
    for (; first < end; first += step) visit(first, load<Element>(data, first, end));
  }

  // A group's values, for a type from First to Last.
  template <Type First, Type Last, class Number>
  LOWP_DEVICE Group<Number> read(int64_t type, const char* data, int64_t first, int64_t end,
                                 Rounding rounding = kNearestEven) const {
    Group<Number> values;
    with_type<First, Last>(type, [&](auto tag) {
      constexpr Type T = decltype(tag)::kType;
      const Group<Word<T>> codes = load<Word<T>>(data, first, end);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) values.at[i] = decode<T, Number>(codes.at[i], rounding);
    });
    return values;
  }
};

// The widest type that a Number holds.
template <class Number>
constexpr Type kWidest = kIsFloat<Number> ? kFloat32 : kFloat64;

// Stores a group in a dense array, as elements `first` and on. Those from `end` on are left out.
template <class Element>
LOWP_DEVICE void store(char* out, int64_t first, int64_t end, Group<Element> group,
                       bool is_aligned = true) {
  Element* to = reinterpret_cast<Element*>(out) + first;
  if (is_aligned && first + kGroup <= end) {
    *reinterpret_cast<Group<Element>*>(to) = group;
    return;
  }
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    if (first + i < end) to[i] = group.at[i];
  }
}

// Rounds a group to a type from First to Last, and stores it.
template <Type First, Type Last, class Number>
LOWP_DEVICE void write(int64_t type, char* out, int64_t first, int64_t end, Group<Number> values,
                       bool toward_zero = false, bool saturate = false) {
  with_type<First, Last>(type, [&](auto tag) {
    constexpr Type T = decltype(tag)::kType;
    Group<Word<T>> codes;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      codes.at[i] = encode<T>(saturate ? saturated<T>(values.at[i]) : values.at[i], toward_zero);
    }
    store(out, first, end, codes);
  });
}

}  // namespace lowp::cuda
