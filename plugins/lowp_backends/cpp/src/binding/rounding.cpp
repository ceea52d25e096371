// The Python functions of stochastic rounding and of quantization.
#include "binding/borrowed.h"
#include "quantize.h"
#include "stochastic.h"

namespace nb = nanobind;

namespace lowp {
namespace {

// Reads Python's (elements, their type, scales, their type, the length of a block, the tensor
// scale). The last is a float32 array, so that no flush-to-zero mode can touch it on its way.
Blocks blocks_in(nb::tuple parts) {
  const Borrowed elements(parts[0], nb::cast<int>(parts[1])),
      scales(parts[2], nb::cast<int>(parts[3]));
  Blocks blocks{elements.array.data,
                scales.array.data,
                elements.array.type,
                scales.array.type,
                scales.count,
                nb::cast<int64_t>(parts[4]),
                0};
  memcpy(&blocks.tensor_scale, Borrowed(parts[5], kFloat32).array.data, sizeof(float));
  return blocks;
}

}  // namespace

void define_rounding(nb::module_& module) {
  module.def("cast_stochastically", [](nb::handle x, int from, nb::handle result, int to,
                                       nb::tuple noise, uint64_t seed, bool saturate, int threads) {
    const Borrowed in(x, from), out(result, to);
    const Optional given(noise);
    const Unlocked unlocked(in.count);
    cast_stochastically(in.array, out.array, given.get(), seed, saturate, threads);
  });

  module.attr("SCALE_ROUNDINGS") = nb::make_tuple("floor", "ceil", "even", "rceil");
  // With `finds_tensor_scale`, the tensor scale is computed from x and written into `parts`.
  module.def("quantize", [](nb::handle x, int from, nb::tuple parts, int rule,
                            bool finds_tensor_scale, int threads) {
    const Borrowed in(x, from), tensor_scale(parts[5], kFloat32);
    Blocks blocks = blocks_in(parts);
    const Unlocked unlocked(in.count);
    if (finds_tensor_scale) {
      blocks.tensor_scale = default_tensor_scale(in.array.data, in.array.type, blocks, threads);
      memcpy(tensor_scale.array.data, &blocks.tensor_scale, sizeof(float));
    }
    quantize(in.array.data, in.array.type, blocks, ScaleRounding(rule), threads);
  });

  module.def("dequantize", [](nb::tuple parts, nb::handle result, int to, int threads) {
    const Borrowed out(result, to);
    const Blocks blocks = blocks_in(parts);
    const Unlocked unlocked(out.count);
    dequantize(blocks, out.array.data, out.array.type, threads);
  });
}

}  // namespace lowp
