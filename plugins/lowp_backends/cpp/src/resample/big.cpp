// Implements big.h: schoolbook arithmetic on long integers, for the interpolated values that are
// too near a tie for floating point. A Big is a sign and a magnitude in 64-bit limbs, lowest first.
#include "resample/big.h"

#include <algorithm>

namespace lowp {

void Big::trim() {
  while (!limbs_.empty() && limbs_.back() == 0) limbs_.pop_back();
  if (limbs_.empty()) negative_ = false;
}

bool Big::is_smaller(const Big& other) const {
  if (limbs_.size() != other.limbs_.size()) return limbs_.size() < other.limbs_.size();
  return std::lexicographical_compare(limbs_.rbegin(), limbs_.rend(), other.limbs_.rbegin(),
                                      other.limbs_.rend());
}

// The 128 bits of the magnitude from bit `position` up.
Uint128 Big::bits_from(int position) const {
  const size_t first = size_t(position / 64);
  const int shift = position % 64;
  const auto limb = [&](size_t i) -> Uint128 { return i < limbs_.size() ? limbs_[i] : 0; };
  const Uint128 low = (limb(first + 1) << 64 | limb(first)) >> shift;
  return shift ? low | limb(first + 2) << (128 - shift) : low;
}

void Big::assign_product(const Big& a, const Big& b) {
  limbs_.assign(a.limbs_.size() + b.limbs_.size(), 0);
  for (size_t i = 0; i < a.limbs_.size(); ++i) {
    Uint128 carry = 0;
    for (size_t j = 0; j < b.limbs_.size(); ++j, carry >>= 64) {
      carry += Uint128(a.limbs_[i]) * b.limbs_[j] + limbs_[i + j];
      limbs_[i + j] = uint64_t(carry);
    }
    limbs_[i + b.limbs_.size()] = uint64_t(carry);
  }
  negative_ = a.negative_ != b.negative_;
  trim();
}

void Big::shift_left(int count) {
  if (count == 0 || limbs_.empty()) return;
  Uint128 carry = 0;
  for (uint64_t& limb : limbs_) {
    carry = carry >> 64 | Uint128(limb) << count % 64;
    limb = uint64_t(carry);
  }
  if (carry >> 64) limbs_.push_back(uint64_t(carry >> 64));
  limbs_.insert(limbs_.begin(), size_t(count / 64), 0);
}

void Big::add(const Big& other, bool subtract) {
  // Opposed signs subtract the magnitudes. If the other's is the larger, the sign flips.
  const bool opposed = negative_ != (other.negative_ != subtract);
  const bool flips = opposed && is_smaller(other);
  limbs_.resize(greater(limbs_.size(), other.limbs_.size()));
  Int128 carry = 0;
  for (size_t i = 0; i < limbs_.size(); ++i, carry >>= 64) {
    const Int128 a = limbs_[i], b = i < other.limbs_.size() ? other.limbs_[i] : 0;
    carry += flips ? b - a : opposed ? a - b : a + b;
    limbs_[i] = uint64_t(carry);
  }
  if (carry) limbs_.push_back(1);
  negative_ ^= flips;
  trim();
}

// This number over a positive divisor, times 2^exponent: the leading bits, and whether a remainder
// is left. That decides any rounding. Overwrites this number and `spare`.
Real Big::over(const Big& divisor, int exponent, Big& spare) {
  const bool negative = negative_;
  if (limbs_.empty()) return {0, 0, false, false};
  // Scaled so that the quotient has 58 or 59 bits, more than the 55 that rounding to double needs.
  // The leading 64 bits of the divisor give that quotient, or one too much, which the loop
  // corrects.
  const int shift = 58 + divisor.bits() - bits();
  thread_local Big scaled, guess;
  scaled = divisor;
  shift > 0 ? shift_left(shift) : scaled.shift_left(-shift);
  negative_ = false;
  const int position = greater(scaled.bits() - 64, 0);
  Uint128 quotient = bits_from(position) / scaled.bits_from(position);
  guess.assign(Int128(quotient));
  spare.assign_product(scaled, guess);
  add(spare, true);
  for (; negative_; --quotient) add(scaled);
  return {quotient, exponent - shift, negative, !limbs_.empty()};
}

}  // namespace lowp
