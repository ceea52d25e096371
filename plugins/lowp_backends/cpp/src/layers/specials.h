// Reads and writes rows that have an infinity or a NaN, whose results need no arithmetic. The
// formats are those of the layers. The loops work on bits, so that the compiler vectorises them.
#pragma once

#include "lowp/format.h"

namespace lowp {

struct Specials {
  bool has_nan;
  int64_t plus_infinities;
};
Specials find_specials(const char* in, Type, int64_t count);

// The values that these store are whole numbers, infinities or NaN.
void fill_with(double value, char* out, Type, int64_t count);
// Stores `there` where `in` is +infinity, or with `either_sign` any infinity, and else `elsewhere`.
void store_by_infinity(const char* in, bool either_sign, double there, double elsewhere, char* out,
                       Type, int64_t count);
// Stores NaN in each element whose flag is set, and keeps the others.
void store_nans(const uint8_t* flags, char* out, Type, int64_t count);

}  // namespace lowp
