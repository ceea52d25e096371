// Calls a function of NumPy arrays on tensors, which it views through DLPack's C interface.
#pragma once

#include <nanobind/nanobind.h>

namespace lowp {

void define_tensor_call(nanobind::module_& module);

}  // namespace lowp
