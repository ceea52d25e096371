// Attention's second try at one query, in two doubles, for results that double left undecided.
#pragma once

#include "layers/matrix.h"

namespace lowp {

struct Query {
  const double* features;
  const double* keys;   // `count` rows of `depth`
  const double* added;  // to each score: finite, or minus infinity for a key that takes no part
  int64_t count, depth;
  double scale;
};

// Stores these columns of the result, and returns whether it could decide them all. Every operand
// is finite.
bool attend_precisely(const Query&, const Matrix& values, const int32_t* columns, int64_t count,
                      char* out);

}  // namespace lowp
