// The process-wide thread pool, and each thread's scratch storage.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/fpenv.h"

namespace lowp {

// For parallel_for() alone: `tasks` and `threads` must be positive.
void run_on_pool(int64_t tasks, int threads, const std::function<void(int64_t)>& task);

// Calls task(0) ... task(tasks - 1) in any order, on up to `threads` threads, the caller included.
// Each rounds to nearest and keeps subnormals. While another thread holds the pool, the caller
// works alone. A task on the pool may call this again only with one thread.
template <class Task>
void parallel_for(int64_t tasks, int threads, const Task& task) {
  if (threads > 1 && tasks > 1) return run_on_pool(tasks, threads, std::cref(task));
  IeeeScope scope;
  for (int64_t i = 0; i < tasks; ++i) task(i);
}

// How many of `limit` threads repay their start on this many bytes: roughly one for each 128 KiB.
inline int threads_for(int64_t bytes, int limit) {
  return int(greater<int64_t>(1, lesser<int64_t>(bytes >> 17, limit)));
}

// One T per thread, on the heap: a caller's stack may be small.
template <class T>
T& scratch() {
  thread_local const std::unique_ptr<T> owner(new T);
  return *owner;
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
