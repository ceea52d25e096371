// What a kernel needs to run on Python's arrays without the GIL.
#pragma once

#include <unistd.h>

#include "binding/arrays.h"
#include "runtime/array.h"

namespace lowp {

// Another thread may give the array a new shape while the kernel runs, so that is copied.
class Borrowed {
 public:
  Borrowed(nanobind::handle object, int type) {
    const numpy::Ndarray& view = numpy::fields_of(object);
    if (type < 0 || type >= kTypes || view.dtype->item_size != size_of(Type(type))) {
      throw nanobind::type_error("the array does not have the stated element type");
    }
    array = {view.data, Type(type), view.rank, shape_, strides_};
    for (int d = 0; d < view.rank; ++d)
      count *= shape_[d] = view.shape[d], strides_[d] = view.strides[d];
  }
  Borrowed(const Borrowed&) = delete;

  Array array;
  int64_t count = 1;

 private:
  int64_t shape_[kMaxRank], strides_[kMaxRank];
};

// Getting the GIL back can take far longer than a small kernel does.
class Unlocked {
 public:
  explicit Unlocked(int64_t elements) : state_(elements >= 4096 ? PyEval_SaveThread() : nullptr) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  ~Unlocked() {
    try {
      if (state_) PyEval_RestoreThread(state_);
    } catch (...) {
      // At exit, Python before 3.14 unwinds a daemon thread here, which would abort the process.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace lowp
