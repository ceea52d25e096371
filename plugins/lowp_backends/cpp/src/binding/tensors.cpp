// The Python class TensorCall: a quick path for torch tensors, which it views as NumPy arrays
// through DLPack's C interface.
#include <nanobind/ndarray.h>

#include "binding/arrays.h"
#include "runtime/array.h"

namespace nb = nanobind;

namespace lowp {
namespace {

// The structs of DLPack 1.x, whose fields must keep this order. OwnedTensor is its
// DLManagedTensorVersioned. Exchange is the table of C functions that torch's Tensor type offers.
using Tensor = nb::dlpack::dltensor;

struct OwnedTensor {
  uint32_t major, minor;
  void* owner;
  void (*release)(OwnedTensor*);
  uint64_t flags;
  Tensor tensor;
};

struct Exchange {
  uint32_t major, minor;
  void *older, *allocate, *owned_from_python;
  int (*owned_to_python)(OwnedTensor*, PyObject**);
  int (*view_from_python)(PyObject*, Tensor*);
};

// Calls `function` on array views of the tensors, and returns its result as a tensor. If a tensor
// cannot be viewed, calls `fallback` on the tensors. `type` is torch.Tensor. `dtypes` maps both
// ways between NumPy's dtypes and DLPack's, which are packed as code << 8 | bits.
class TensorCall {
 public:
  TensorCall(nb::handle type, nb::dict dtypes, nb::object function, nb::object fallback)
      : type_(nb::borrow(type)), dtypes_(dtypes), function_(function), fallback_(fallback) {
    exchange_ = static_cast<const Exchange*>(
        PyCapsule_GetPointer(type.attr("__dlpack_c_exchange_api__").ptr(), "dlpack_exchange_api"));
    if (!exchange_) throw nb::python_error();
  }

  // The type's own slot for calls, which takes a fraction of the time of a method `__call__`.
  static PyObject* call_slot(PyObject* self, PyObject* tensors, PyObject* /*keywords*/) {
    try {
      return nb::inst_ptr<TensorCall>(self)->run(nb::borrow<nb::tuple>(tensors)).release().ptr();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  }

 private:
  nb::object run(const nb::tuple& tensors) const {
    const nb::tuple arrays = nb::steal<nb::tuple>(PyTuple_New(Py_ssize_t(tensors.size())));
    Py_ssize_t filled = 0;
    for (nb::handle tensor : tensors) {
      nb::object array = to_array(tensor);
      if (!array) return call(fallback_, tensors);
      PyTuple_SET_ITEM(arrays.ptr(), filled++, array.release().ptr());
    }
    return to_tensor(call(function_, arrays));
  }

  static nb::object call(nb::handle function, nb::handle arguments) {
    PyObject* const result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
    if (!result) throw nb::python_error();
    return nb::steal(result);
  }

  // Null for a subclass, and for a tensor with no memory of its own on the CPU.
  nb::object to_array(nb::handle tensor) const {
    Tensor view;
    if (!tensor.type().is(type_) || exchange_->major != 1 || !exchange_->view_from_python)
      return {};
    if (exchange_->view_from_python(tensor.ptr(), &view)) return PyErr_Clear(), nb::object();
    const nb::handle dtype =
        PyDict_GetItem(dtypes_.ptr(), nb::int_(view.dtype.code << 8 | view.dtype.bits).ptr());
    if (!dtype || !view.data || !view.strides || view.ndim > kMaxRank ||
        view.device.device_type != nb::device::cpu::value) {
      return {};
    }
    int64_t strides[kMaxRank];
    for (int d = 0; d < view.ndim; ++d) strides[d] = view.strides[d] * (view.dtype.bits / 8);
    char* const data = static_cast<char*>(view.data) + view.byte_offset;
    return numpy::view(tensor, data, dtype, view.ndim, view.shape, strides);
  }

  // A tensor on the array's memory. It keeps the array alive until torch calls `release`.
  nb::object to_tensor(nb::object array) const {
    const numpy::Ndarray& view = numpy::fields_of(array);
    const int code = nb::cast<int>(dtypes_[nb::handle(&view.dtype->head)]);
    // torch copies the shape and the strides before it returns.
    int64_t shape[kMaxRank], strides[kMaxRank];
    for (int d = 0; d < view.rank; ++d)
      shape[d] = view.shape[d], strides[d] = view.strides[d] / view.dtype->item_size;
    const auto release = [](OwnedTensor* self) {
      if (nb::is_alive()) {
        const nb::gil_scoped_acquire held;
        Py_DECREF(static_cast<PyObject*>(self->owner));
      }
      delete self;
    };
    // Data, device, rank, dtype (code, bits, one lane), shape, strides and byte offset.
    const Tensor tensor{view.data, {nb::device::cpu::value, 0},
                        view.rank, {uint8_t(code >> 8), uint8_t(code), 1},
                        shape,     strides,
                        0};
    PyObject* result;
    // Version 1.1, and no flags.
    auto* const owned = new OwnedTensor{1, 1, array.release().ptr(), release, 0, tensor};
    if (exchange_->owned_to_python(owned, &result)) throw nb::python_error();
    return nb::steal(result);
  }

  nb::object type_;
  nb::dict dtypes_;
  nb::object function_, fallback_;
  const Exchange* exchange_;
};

}  // namespace

void define_tensor_call(nb::module_& module) {
  // Python caches TensorCall objects until the interpreter ends, which nanobind would call a leak.
  nb::set_leak_warnings(false);
  static const PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(TensorCall::call_slot)},
                                      {}};
  nb::class_<TensorCall>(module, "TensorCall", nb::type_slots(slots))
      .def(nb::init<nb::handle, nb::dict, nb::object, nb::object>());
}

}  // namespace lowp
