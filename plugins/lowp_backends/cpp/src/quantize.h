// Quantizes to block-scaled formats, such as MXFP4, and back. docs/quantize.md defines them.
#pragma once

#include "lowp/scales.h"

namespace lowp {

// Contiguous blocks and their scales. 4-bit elements are packed, so their blocks are even.
struct Blocks {
  char *elements, *scales;
  Type element_type, scale_type;
  int64_t count = 0, length = 0;
  float tensor_scale = 1;  // 1 in a scheme that has none
};

// The scale that puts the largest finite magnitude at the top of both of the scheme's formats.
float default_tensor_scale(const char* in, Type, const Blocks&, int max_threads);

void quantize(const char* in, Type, const Blocks& out, ScaleRounding, int max_threads);
void dequantize(const Blocks& in, char* out, Type, int max_threads);

}  // namespace lowp
