// The functions of plugins/include by name, compiled once for every instruction set.
#include "elementwise/elementwise.h"
#include "lowp/math/functions.h"

namespace lowp {
namespace {

template <class Visit>
double with_function(Function name, double otherwise, Visit visit) {
  switch (name) {
    case kExp: return visit(math::Exp{});
    case kLog: return visit(math::Log{});
    case kSin: return visit(math::Sin{});
    case kCos: return visit(math::Cos{});
    case kTan: return visit(math::Tan{});
    case kAtan: return visit(math::Atan{});
    case kTanh: return visit(math::Tanh{});
    case kErf: return visit(math::Erf{});
    case kSigmoid: return visit(math::Sigmoid{});
    default: return otherwise;
  }
}

}  // namespace

double settle_slowly(Function name, float x, float second) {
  if (name == kAtan2) return math::to_odd(math::Atan2::settle(x, second));
  return with_function(name, 0, [=](auto f) { return math::to_odd(f.settle(x)); });
}

double fast_bound(Function name) {
  const double otherwise = name == kAtan2 ? math::Atan2::kFastUlp : 0;
  return with_function(name, otherwise, [](auto f) { return f.kFastUlp; });
}

}  // namespace lowp
