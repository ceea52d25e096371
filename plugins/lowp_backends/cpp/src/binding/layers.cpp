// The Python functions of softmax, the norms, matrix products and attention. Each wraps its
// namesake in layers/layers.h. A `type` is an index into TYPES.
#include "layers/layers.h"

#include <nanobind/stl/vector.h>

#include "binding/borrowed.h"

namespace nb = nanobind;

namespace lowp {
namespace {

Rows rows_of(const Borrowed& in, const Borrowed& out, int64_t width) {
  return {in.array.data, out.array.data, in.array.type, in.count / width, width};
}

}  // namespace

void define_layers(nb::module_& module) {
  module.def("softmax", [](int op, nb::handle x, nb::handle result, int type, int64_t width,
                           bool fast, int threads) {
    const Borrowed in(x, type), out(result, type);
    const Unlocked unlocked(in.count);
    return softmax(Softmax(op), rows_of(in, out, width), fast, threads);
  });

  module.def("variance", [](nb::handle x, nb::handle result, int type, int64_t width,
                            double correction, int threads) {
    const Borrowed in(x, type), out(result, type);
    const Unlocked unlocked(in.count);
    return variance(rows_of(in, out, width), correction, threads);
  });

  module.def("normalise_rows",
             [](nb::handle x, nb::handle result, int type, int64_t width, nb::tuple weight,
                nb::tuple bias, double eps, bool centres, bool fast, int threads) {
               const Borrowed in(x, type), out(result, type);
               const Optional weights(weight), biases(bias);
               const Unlocked unlocked(in.count);
               return normalise_rows(rows_of(in, out, width),
                                     {weights.get(), biases.get(), eps, centres, fast}, threads);
             });

  module.def("normalise_groups",
             [](nb::handle x, nb::handle result, int type, int64_t groups, bool channels_last,
                nb::tuple weight, nb::tuple bias, double eps, bool fast, int threads) {
               const Borrowed in(x, type), out(result, type);
               const Optional weights(weight), biases(bias);
               const Unlocked unlocked(in.count);
               return normalise_groups(rows_of(in, out, in.count / in.array.shape[0]),
                                       in.array.shape[1], groups, channels_last,
                                       {weights.get(), biases.get(), eps, true, fast}, threads);
             });

  module.def("multiply", [](nb::handle a, int a_type, nb::handle b, int b_type, nb::tuple bias,
                            nb::handle result, int type, bool fast, int threads) {
    const Borrowed left(a, a_type), right(b, b_type), out(result, type);
    const Optional biases(bias);
    const Unlocked unlocked(left.count + right.count + out.count);
    multiply(left.array, right.array, biases.get(), out.array, fast, threads);
  });

  module.def("attend", [](nb::handle q, nb::handle k, nb::handle v, nb::tuple given_mask,
                          nb::handle result, int type, bool is_causal, double scale, bool fast,
                          int threads) {
    const Borrowed query(q, type), key(k, type), value(v, type), out(result, type);
    const Optional mask(given_mask);
    const Unlocked unlocked(key.count + out.count);
    return attend({query.array, key.array, value.array, mask.get(), out.array, is_causal, scale},
                  fast, threads);
  });
}

}  // namespace lowp
