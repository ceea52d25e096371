// Sums doubles or their squares with no rounding at all, in one very long fixed-point integer. It
// is the slow last stage of sums and products. Limb i counts units of 2^(32 i + kLowestExponent),
// and has 64 bits so that carries can wait. Only the limbs in [low_, high_) may be nonzero.
#pragma once

#include "lowp/real.h"

namespace lowp {

class ExactSum {
 public:
  // The range runs from the square of the least subnormal, 2^-1074, to 2^64 squares of 2^1024.
  static constexpr int kLowestExponent = -2 * 1074;
  static constexpr int kLimbs = (2 * 1024 + 64 - kLowestExponent) / 32 + 2;

  LOWP_INLINE void add(double x) { add_all(&x, 1); }

  LOWP_INLINE void add_all(const double* values, int64_t count) {
    accumulate<false>(values, count, 1);
  }

  // Adds values[0], values[step], ... or their squares.
  template <bool Squares>
  LOWP_INLINE void accumulate(const double* values, int64_t count, int64_t step) {
    while (count > 0) {
      if (room_ == 0) carry();
      const int batch = int(lesser<int64_t>(count, room_));
      int low = low_, high = high_;
      for (int i = 0; i < batch; ++i, values += step) {
        uint64_t bits;
        memcpy(&bits, values, sizeof bits);
        const int field = int(bits >> 52) & 0x7ff;
        uint64_t digits = (bits & (kLeading - 1)) | kLeading;
        // The magnitude is digits * 2^(position - 1074). The rare branch takes a field of 0 (zero
        // or subnormal) or of 0x7ff (infinity or NaN).
        int position = field - 1;
        if (__builtin_expect(unsigned(position) >= 0x7fe, 0)) {
          if (field) special_ += Squares ? fabs(bit_cast<double>(bits)) : bit_cast<double>(bits);
          digits ^= kLeading;
          if (field || !digits) continue;
          position = 0;
        }
        if (Squares) {
          const Uint128 square = Uint128(digits) * digits;
          position *= 2;
          deposit(int64_t(uint64_t(square) & (2 * kLeading - 1)), position);
          deposit(int64_t(square >> 53), position + 53);
        } else {
          const int64_t sign = int64_t(bits) >> 63;
          position += 1074;
          deposit((int64_t(digits) ^ sign) - sign, position);
        }
        low = lesser(low, position >> 5);
        // The two halves of a square touch at most four limbs.
        high = greater(high, (position >> 5) + 4);
      }
      low_ = low, high_ = high;
      room_ -= batch;
      count -= batch;
    }
  }

  // normalise() leaves each limb below 2^32 in size, so that the limbs of many sums can be added.
  // The limbs outside the Span that it returns are zero.
  struct Span {
    int low, high;
  };
  LOWP_INLINE Span normalise() { return carry(), Span{low_, high_}; }
  LOWP_INLINE int64_t limb(int i) const { return limbs_[i]; }
  LOWP_INLINE void add_to_limb(int i, int64_t value) {
    limbs_[i] += value, low_ = lesser(low_, i), high_ = greater(high_, i + 1);
  }

  // Takes over the other's terms, and leaves it empty.
  LOWP_INLINE void absorb(ExactSum& other) {
    const Span used = other.normalise();
    for (int i = used.low; i < used.high; ++i) add_to_limb(i, other.limb(i));
    special_ += other.special_;
    carry();
    other.clear();
  }

  // The sum of the infinite and NaN terms: zero if there were none.
  LOWP_INLINE double special() const { return special_; }

  // The leading 128 bits of the sum of the finite terms, and whether any lower bit is set (sticky).
  // Call clear() before adding again.
  LOWP_INLINE Real total() {
    carry();
    Real x{0, 0, high_ > low_ && limbs_[high_ - 1] < 0, false};
    if (x.negative) {
      for (int i = low_; i < high_; ++i) limbs_[i] = -limbs_[i];
      carry();
    }
    int next = high_;
    while (next > low_ && !(x.digits >> 96)) x.digits = x.digits << 32 | uint32_t(limbs_[--next]);
    if (x.digits == 0) return x;
    const int shift = 128 - bit_length(x.digits);
    x.digits <<= shift;
    x.exponent = 32 * next + kLowestExponent - shift;
    if (next > low_) {
      const uint64_t spill = uint64_t(limbs_[--next]) << shift;
      x.digits |= spill >> 32;
      x.sticky = uint32_t(spill) != 0;
    }
    while (next > low_) x.sticky |= limbs_[--next] != 0;
    return x;
  }

  LOWP_INLINE void clear() {
    for (int i = low_; i < high_; ++i) limbs_[i] = 0;
    low_ = kLimbs, high_ = 0, room_ = kRoom, special_ = 0;
  }

 private:
  // A term adds under 2^53 to a limb, so fewer than 2^10 terms between carries cannot overflow one.
  static constexpr int kRoom = 1000;
  static constexpr uint64_t kLeading = uint64_t{1} << 52;

  // Adds digits * 2^position, counted from the lowest bit of limb 0.
  LOWP_INLINE void deposit(int64_t digits, int position) {
    const int shift = position & 31;
    limbs_[position >> 5] += uint32_t(uint64_t(digits) << shift);
    limbs_[(position >> 5) + 1] += digits >> (32 - shift);
  }

  // Leaves each limb in [0, 2^32), but for the top one, which holds the sign.
  LOWP_INLINE void carry() {
    for (int i = low_; i < high_; ++i) {
      if (i + 1 == high_) {
        if (limbs_[i] == int32_t(limbs_[i])) break;
        ++high_;
      }
      limbs_[i + 1] += limbs_[i] >> 32;
      limbs_[i] = uint32_t(limbs_[i]);
    }
    room_ = kRoom;
  }

  int64_t limbs_[kLimbs] = {};
  int low_ = kLimbs, high_ = 0, room_ = kRoom;
  double special_ = 0;
};

}  // namespace lowp
