// The binding of stochastic rounding and of quantization.
#pragma once

#include <nanobind/nanobind.h>

namespace lowp {

void define_rounding(nanobind::module_& module);

}  // namespace lowp
