// What a math function's struct inherits, and a compile-time list of such structs. functions.h
// describes their members.
#pragma once

#include "lowp/portable.h"

namespace lowp::math {

// The base of a function of one operand. `fast` is a function's bounded version in float, and
// is_beyond_fast picks the inputs that it does not cover: by default, none.
struct Unary {
  static constexpr int kOperands = 1;

  template <class T>
  static LOWP_INLINE bool is_beyond_fast(T) {
    return false;
  }
};

template <class... Math>
struct FunctionList {
  static constexpr int kCount = sizeof...(Math);

  // Never defined: only its result's type is used, to join two lists.
  template <class... More>
  static FunctionList<Math..., More...> append(FunctionList<More...>);
  template <class Other>
  using FollowedBy = decltype(append(Other()));
};

}  // namespace lowp::math
