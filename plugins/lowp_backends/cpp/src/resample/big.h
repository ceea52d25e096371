// Signed integers of any length, with just what an exact weighted mean needs.
// Each keeps its storage, so a reused one does not allocate.
#pragma once

#include <vector>

#include "lowp/real.h"

namespace lowp {

__extension__ typedef __int128 Int128;

class Big {
 public:
  Big() = default;
  explicit Big(Int128 value) { assign(value); }

  void assign(Int128 value) {
    negative_ = value < 0;
    const Uint128 size = negative_ ? 0 - Uint128(value) : Uint128(value);
    limbs_.clear();
    if (size) limbs_.push_back(uint64_t(size));
    if (size >> 64) limbs_.push_back(uint64_t(size >> 64));
  }

  void assign_product(const Big& a, const Big& b);
  void shift_left(int bits);
  void add(const Big& other, bool subtract = false);

  // This number over a positive divisor, times 2^exponent, as a Real: enough leading bits to round
  // to any format, and whether more follow. Overwrites this number, and the scratch number `spare`.
  Real over(const Big& divisor, int exponent, Big& spare);

 private:
  int bits() const {
    return limbs_.empty() ? 0 : 64 * int(limbs_.size() - 1) + bit_length(limbs_.back());
  }
  bool is_smaller(const Big& other) const;
  Uint128 bits_from(int position) const;  // the magnitude's 128 bits from there up
  void trim();

  std::vector<uint64_t> limbs_;  // the magnitude, lowest first, with no leading zero
  bool negative_ = false;
};

}  // namespace lowp
