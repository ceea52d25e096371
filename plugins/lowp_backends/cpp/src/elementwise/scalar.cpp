// Lists each elementwise function's name, operand count, fast bound and slow scalar fallback. That
// code is rarely run, so one copy serves every instruction set.
#include <array>

#include "elementwise/elementwise.h"
#include "lowp/math/functions.h"

namespace lowp {
namespace {

// Recomputes, as a sum of two doubles, a result that the vector kernels found too near a tie. That
// sum is rounded to odd, so that the caller's rounding to float or narrower acts as the only one.
template <class Math>
double settle(float x, [[maybe_unused]] float second) {
  if constexpr (Math::kOperands == 2) {
    return math::to_odd(Math::settle(x, second));
  } else {
    return math::to_odd(Math::settle(x));
  }
}

template <class... Math>
constexpr std::array<FunctionRecord, kFunctions> make_records(math::FunctionList<Math...>) {
  std::array<FunctionRecord, kFunctions> records = {
      FunctionRecord{Math::kName, Math::kOperands, Math::kFastUlp, settle<Math>}...};
  // These follow the math functions. The processor rounds them correctly, so they need no fallback.
  records[kSqrt] = {"sqrt", 1};
  records[kAdd] = {"add", 2};
  records[kSubtract] = {"subtract", 2};
  records[kMultiply] = {"multiply", 2};
  records[kDivide] = {"divide", 2};
  return records;
}

constexpr auto kRecords = make_records(math::Functions());

}  // namespace

const FunctionRecord& record_of(Function function) { return kRecords[size_t(function)]; }

double settle_slowly(Function function, float x, float second) {
  return record_of(function).settle(x, second);
}

}  // namespace lowp
