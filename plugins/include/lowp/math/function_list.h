// A list of the structs that functions.h describes.
#pragma once

namespace lowp::math {

template <class... Math>
struct FunctionList {
  static constexpr int kCount = sizeof...(Math);

  template <class... More>
  static FunctionList<Math..., More...> append(FunctionList<More...>);
  template <class Other>
  using FollowedBy = decltype(append(Other()));
};

}  // namespace lowp::math
