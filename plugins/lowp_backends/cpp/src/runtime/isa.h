// Chooses the instruction set (baseline, AVX2 or AVX-512) whose inner loops kernels() returns.
#pragma once

#include <string>
#include <vector>

#include "simd/kernels.h"

namespace lowp {

// The instruction sets that are both built in and present, best last.
std::vector<std::string> available_isas();

// Throws std::invalid_argument for any other name. Call it before any kernel, never during one.
void select_isa(const std::string& name);

const Kernels& kernels();

}  // namespace lowp
