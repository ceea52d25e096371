// Scratch storage that is aligned to 64 bytes. It only grows, so reusing it does not allocate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lowp {

template <class Number>
class Buffer {
 public:
  Number* reserve(int64_t count) {
    if (storage_.size() < size_t(count) + 16) storage_.resize(size_t(count) + 16);
    return storage_.data() + -reinterpret_cast<uintptr_t>(storage_.data()) % 64 / sizeof(Number);
  }

 private:
  std::vector<Number> storage_;
};

}  // namespace lowp
