// The vector loop that sums floats exactly, at about two cycles a term. Each term is added, as an
// integer, to one of 16 bins that its exponent chooses. Bin b counts in units of 2^(16 b - 150),
// and has kBinLanes separate sums. A term is under 2^39, and reduce/settle.cpp adds up the bins
// after every kBinCapacity terms. A term that is not finite spoils its sum.
#include "simd/codec.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

constexpr int kBatch = 128;  // terms prepared at once: a rough choice, in whole vectors

// The products of the signed 32-bit values in the low half of each lane.
LOWP_INLINE I64 widening_product(U64 a, U64 b) {
#if LOWP_AVX512
  return I64(_mm512_mul_epi32(__m512i(a), __m512i(b)));
#elif LOWP_AVX2
  return I64(_mm256_mul_epi32(__m256i(a), __m256i(b)));
#else
  return (I64(a << 32) >> 32) * (I64(b << 32) >> 32);
#endif
}

// Where term i of a batch is stored: each vector's even lanes come before its odd ones.
constexpr int place(int i) { return i / kLanes * kLanes + i % kLanes / 2 + i % 2 * kDoubleLanes; }

// Vectors prepare each term and its bin, and scalar additions file them. The exponent field's high
// four bits are the bin, and its low four shift the signed significand. `bins` advances by `step`
// after every kBinLanes terms.
template <Type T>
LOWP_INLINE void add_batch(const char* in, int64_t count, Bins* bins, int64_t step) {
  uint32_t offsets[kBatch];
  int64_t terms[kBatch];
  for (int i = 0; i < kBatch; i += kLanes) {
    const I32 bits = I32(load_floats<T>(in + i * size_of(T)));
    const I32 field = max(bits >> 23 & 0xff, splat<I32>(1)), sign = bits >> 31;
    const I32 size = (bits & INT32_MAX) - ((field - 1) << 23);
    const U64 digits = U64((size ^ sign) - sign), scale = U64(1 << (field & 15));
    store(offsets + i, field & ~15);
    store(terms + i, widening_product(digits, scale));
    store(terms + i + kDoubleLanes, widening_product(digits >> 32, scale >> 32));
  }
  // Forces both arrays into memory, so that the loop below loads them and extracts no lanes.
  asm("" : "+m"(offsets), "+m"(terms));
  static_assert(kBinLanes == 16, "an offset is the bin's number times the lanes");
  for (int64_t first = 0; first < count; first += kBinLanes, bins += step) {
    int64_t* const sums = reinterpret_cast<int64_t*>(bins);
#pragma GCC unroll 16
    for (int i = 0; i < kBinLanes; ++i) {
      (sums + i)[offsets[first + i]] += terms[first + place(i)];
    }
  }
}

// With `side_by_side`, each element belongs to a sum of its own. Otherwise all go to bins[0].
template <Type T>
void add_to_bins(const char* in, int64_t count, Bins* bins, bool side_by_side) {
  for (; count >= kBatch; count -= kBatch, in += kBatch * size_of(T)) {
    if (!side_by_side) prefetch<kBatch * size_of(T)>(in);
    add_batch<T>(in, kBatch, bins, side_by_side);
    if (side_by_side) bins += kBatch / kBinLanes;
  }
  if (count == 0) return;
  add_batch<T>(Padded<kBatch * size_of(T)>().fill(in, count * size_of(T)), count, bins,
               side_by_side);
}

}  // namespace

void fill_bins(ReduceKernels& table) {
  for_each_type(type_range<kFloat32, kLastFloat>(),
                [&](auto type) { table.add_to_bins[type] = add_to_bins<type>; });
}

}  // namespace lowp::LOWP_ISA
