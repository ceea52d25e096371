// The layers' part of the Python binding.
#pragma once

#include <nanobind/nanobind.h>

namespace lowp {

void define_layers(nanobind::module_& module);

}  // namespace lowp
