// The Python module `_native`, and its casts, reductions, elementwise functions and resampling.
// Python has validated the arguments and allocated each result. A type is an index into TYPES.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/borrowed.h"
#include "cast.h"
#include "elementwise/elementwise.h"
#include "reduce/reduce.h"
#include "resample/resample.h"
#include "runtime/isa.h"

namespace nb = nanobind;

namespace lowp {
// The other files of this folder each add their functions.
void define_layers(nb::module_&);
void define_rounding(nb::module_&);
void define_tensor_call(nb::module_&);
}  // namespace lowp

NB_MODULE(_native, module) {
  using namespace lowp;
  numpy::load();
  nb::list types, functions;
  for (const TypeRecord& record : kTypeRecords) types.append(record.name);
  for (int n = 0; n < kFunctions; ++n) functions.append(record_of(Function(n)).name);
  module.attr("TYPES") = nb::tuple(types);
  module.attr("REDUCTIONS") = nb::make_tuple("sum", "mean", "sum_of_squares", "norm");
  module.attr("FUNCTIONS") = nb::tuple(functions);
  module.def("operands_of", [](int function) { return record_of(Function(function)).operands; });
  module.def("fast_bound", [](int function) { return record_of(Function(function)).fast_bound; });
  module.def("available_isas", available_isas);
  module.def("select_isa", select_isa);
  define_tensor_call(module);
  define_layers(module);
  define_rounding(module);

  module.def("cast", [](nb::handle x, int from, nb::handle result, int to, bool toward_zero,
                        bool saturate, int threads) {
    const Borrowed in(x, from), out(result, to);
    const Unlocked unlocked(in.count);
    cast(in.array, out.array, toward_zero ? kTowardZero : kNearestEven, saturate, threads);
  });

  module.def("reduce", [](int reduction, nb::handle x, int from, nb::handle result, int to,
                          uint64_t axes, bool fast, int threads) {
    const Borrowed in(x, from), out(result, to);
    const Unlocked unlocked(in.count);
    reduce(Reduction(reduction), in.array, out.array, axes, fast, threads);
  });

  // A function of one argument does not read the second.
  module.def("elementwise", [](int function, bool fast, nb::handle x, nb::handle y,
                               nb::handle result, int type, int threads) {
    const Borrowed first(x, type), second(y, type), out(result, type);
    const Array in[] = {first.array, second.array};
    const Unlocked unlocked(out.count);
    elementwise(Function(function), fast, in, out.array, threads);
  });

  module.def("look_up",
             [](nb::handle results, nb::handle x, nb::handle result, int type, int threads) {
               const Borrowed table(results, type), in(x, type), out(result, type);
               const Unlocked unlocked(out.count);
               look_up(table.array.data, in.array, out.array, threads);
             });

  // Each axis is (inputs, outputs, step, step_over, mode, align_corners, antialias).
  module.def("interpolate",
             [](nb::handle x, nb::handle result, int type, int64_t planes, int64_t channels,
                std::array<std::array<int64_t, 7>, 3> given, bool backward, int threads) {
               const Borrowed in(x, type), out(result, type);
               AxisPlan axes[3];
               for (size_t d = 0; d < 3; ++d) {
                 const auto& a = given[d];
                 axes[d] = {a[0], a[1], a[2], a[3], Mode(a[4]), a[5] != 0, a[6] != 0};
               }
               const Unlocked unlocked(in.count + out.count);
               interpolate({in.array.data, out.array.data, Type(type), planes, channels}, axes,
                           backward, threads);
             });

  // x and result have the shape (images, channels, height, width).
  module.def(
      "max_pool",
      [](nb::handle x, nb::handle result, nb::handle indices, int type, int64_t planes,
         int64_t channels, std::array<int64_t, 2> window, nb::handle tops, nb::handle lefts,
         int threads) {
        const Borrowed in(x, type), out(result, type), rows(tops, kInt64), columns(lefts, kInt64);
        const auto integers = [](const Borrowed& b) {
          return reinterpret_cast<int64_t*>(b.array.data);
        };
        int64_t* const winners = indices.is_none() ? nullptr : integers(Borrowed(indices, kInt64));
        const Unlocked unlocked(in.count);
        max_pool({in.array.data, out.array.data, Type(type), planes, channels},
                 {in.array.shape[2], out.array.shape[2], window[0], integers(rows)},
                 {in.array.shape[3], out.array.shape[3], window[1], integers(columns)}, winners,
                 threads);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
      nb::arg(), nb::arg());
}
