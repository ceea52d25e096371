// Each thread's scratch storage, which kernels reuse from call to call.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace lowp {

// One object of each type that has been asked for, at that type's place.
using Scratch = std::vector<std::shared_ptr<void>>;
inline std::atomic<size_t> scratch_places{0};

inline Scratch& thread_scratch() {
  thread_local Scratch objects;
  return objects;
}

// One T per thread, on the heap: a caller's stack may be small. It is made anew after a kernel has
// thrown, so keep no reference to it from one call to the next.
template <class T>
T& scratch() {
  static const size_t place = scratch_places++;
  Scratch& objects = thread_scratch();
  if (__builtin_expect(place >= objects.size() || !objects[place], false)) {
    const std::shared_ptr<void> made(new T);
    if (place >= objects.size()) objects.resize(place + 1);
    objects[place] = made;
  }
  return *static_cast<T*>(objects[place].get());
}

// Storage that is aligned to 64 bytes. It only grows, so reusing it does not allocate. The 16 spare
// elements leave room to align a Number of 4 bytes or more.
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
