"""Run a module in float64, with few wide weights at a time, and never pretend to have done so.

Torch's ops can be widened. A kernel that works on *raw pointers*, as those of Triton, ctypes and
C++ extensions do, cannot: it would keep its narrow arithmetic, or misread the memory. The run stops
before such a kernel is launched.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import torch
import torch._dynamo  # A run would import it, and its tables would then keep what the run patches.
from torch import Tensor
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from lowp_kernels.accuracy.torch_ops import name_of, tensors_in
from lowp_kernels.accuracy.torch_widening import WideMode
from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.numbers.arrays import wraps_tensors

_WAYS_TO_MEMORY = {
    *("data_ptr", "const_data_ptr", "untyped_storage", "storage", "numpy"),
    *("__array__", "__dlpack__", "__cuda_array_interface__"),
}
_OWN_NAMESPACES = "aten", "prim", "prims", "profiler"
_OWN_EXTENSIONS = "torch", "optree"
"""Torch's own packages in C++. It walks nested containers with optree."""
_PIECES = 16
"""A weight is compared with its wide copy in this many pieces, so as to need little memory."""


class RawPointers(BaseException):
    """Stops a run. It is no `Exception`, which a module might catch, to try another kernel."""


@contextmanager
def outside_modes() -> Iterator[None]:
    """Let torch run as it is, in the midst of a run in float64."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def _storage_of(x: Tensor) -> StorageWeakRef | None:
    is_plain = x.layout == torch.strided and not wraps_tensors(x)
    return StorageWeakRef(x.untyped_storage()) if is_plain and x.numel() else None  # type: ignore[no-untyped-call]


def _is_unchanged(narrow: Tensor, wide: Tensor) -> bool:
    if narrow.is_nested or narrow.shape != wide.shape:
        return False
    pieces = ((x if x.ndim else x[None]).chunk(_PIECES) for x in (narrow, wide))
    return all(x.double().equal(y) for x, y in zip(*pieces, strict=True))


class _WatchAttributes(TorchFunctionMode):
    """Refuses the address of a tensor of floats, and gives its type as float64.

    A weight is widened only when an op takes it, and `nn.LSTM` compares types before that.
    """

    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(getattr(func.__self__, "fget", func.__self__), "__name__", "")
        if name in _WAYS_TO_MEMORY and args[0].is_floating_point():
            self._refuse(f"it uses a tensor's `{name}`")
        if name == "dtype" and args[0].is_floating_point() and args[0].itemsize > 1:
            return torch.float64
        return func(*args, **(kwargs or {}))


class Float64Run(WideMode):  # type: ignore[no-untyped-call]
    """One run in float64. Within `watched()`, a kernel on raw pointers raises `RawPointers`."""

    def __init__(self) -> None:
        super().__init__(Widening())
        self._unwritten: set[StorageWeakRef | None] = set()
        """Memory that `empty` gave, and that no op has written to since."""
        self._refusal: RawPointers | None = None

    def _refuse(self, reason: str) -> NoReturn:
        self._refusal = RawPointers(reason)
        raise self._refusal

    def _watch_calls(self, frame: FrameType, event: str, function: Any) -> None:
        """Refuse a function of a C++ extension, which gets its pointers where no mode sees it."""
        if event == "c_call" and (owner := getattr(function, "__self__", None)) is not None:
            is_bound_from_cpp = type(owner).__name__.startswith(("PyCapsule", "pybind11"))
            package = (function.__module__ or "torch").partition(".")[0]
            if is_bound_from_cpp and package not in _OWN_EXTENSIONS:
                self._refuse(f"it calls {package}.{function.__name__}, which is compiled")

    @contextmanager
    def watched(self) -> Iterator[None]:
        profiler = sys.getprofile()
        can_be_put_back = profiler is None or callable(profiler)
        try:
            with (
                torch.compiler.set_stance("force_eager"),
                self.entered(),
                _WatchAttributes(self._refuse),
            ):
                if can_be_put_back:
                    sys.setprofile(self._watch_calls)
                yield
        finally:
            if can_be_put_back:
                sys.setprofile(profiler)
            self._widened.clear()
            self.raise_any_refusal()

    def raise_any_refusal(self) -> None:
        """Stop the run, even if some code has caught the refusal, or wrapped it in its own."""
        if self._refusal:
            raise self._refusal

    @contextmanager
    def passing_weights(self) -> Iterator[None]:
        """Free the wide copies that are made in a block, but for those that it has written to."""
        earlier = set(self._widened)
        yield
        with outside_modes():
            for key in self._widened.keys() - earlier:
                if _is_unchanged(*self._widened[key]):
                    del self._widened[key]

    def value_of(self, x: Tensor) -> Tensor | None:
        """Give what a tensor holds in this run, or None if nothing has been written to it."""
        with outside_modes():
            x = self._widened[id(x)][1] if id(x) in self._widened else x
            return None if _storage_of(x) in self._unwritten else x

    def _follow_memory(self, op: OpOverload, args: Any, kwargs: Any) -> None:
        """Refuse to read memory that no op wrote to, since then something else must have."""
        parameters = op._schema.arguments
        given = dict(zip((x.name for x in parameters), args, strict=False)) | (kwargs or {})
        for parameter in parameters:
            if parameter.alias_info and parameter.alias_info.is_write:
                self._unwritten -= set(map(_storage_of, tensors_in(given.get(parameter.name))))
        name = name_of(op)
        reads_values = not (op.is_view or name.startswith("new_") or name.endswith("_like"))
        if reads_values and self._unwritten & set(map(_storage_of, tensors_in(given))):
            self._refuse("no op of torch wrote its result")

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        if func.namespace not in _OWN_NAMESPACES:
            self._refuse(f"it calls the custom op {func}")
        with torch._C.DisableTorchFunction():
            if self._unwritten:
                self._follow_memory(func, args, kwargs)
            result = super().__torch_dispatch__(func, types, args, kwargs)
            if "empty" in name_of(func) and isinstance(result, Tensor):
                self._unwritten |= {_storage_of(result)} - {None}
        return result
