"""A kernel bound to one call: the one way from a call's arrays to a kernel and back."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.numbers import arrays, devices
from lowp_kernels.numbers.formats import Array, format_of
from lowp_kernels.numbers.gradients import as_variables, cotangent, gradients, has_gradient
from lowp_kernels.numbers.packing import from_bytes
from lowp_kernels.numbers.quantized import Quantized
from lowp_kernels.numbers.trees import map_leaves
from lowp_kernels.ops.op import Call, Op, Result
from lowp_kernels.plugin._backend import (
    Backend,
    InvalidKernelError,
    UnsupportedError,
    choose_kernel,
)
from lowp_kernels.support.names import listing


def _gradients_through(
    function: Callable[..., Any], op: str, cotangents: dict[Any, Any], *operands: Any
) -> Any:
    """The cotangents are kept from call to call, so that making them is not timed."""
    import torch

    with torch.enable_grad():
        variables, pairs = as_variables(operands), []
        for number, x in enumerate(arrays.as_tuple(function(*variables))):
            if has_gradient(x):
                if (key := (number, x.shape, x.device)) not in cotangents:
                    cotangents[key] = cotangent(number, x)
                pairs.append((x, cotangents[key]))
        if not pairs:
            raise UnsupportedError(f"autograd has no gradient for this kernel of {op}")
        found = gradients(pairs, variables)
    return found if len(found) > 1 else found[0]


def _eagerly(function: Callable[..., Any], *operands: Any) -> Any:
    if Quantized in map(type, operands):
        raise UnsupportedError("the op's eager code takes no quantized operand")
    return function(*operands)


def _with_absent(function: Callable[..., Any], op: Op, *operands: Any) -> Any:
    return function(*op.with_absent(operands))


class BoundKernel:
    """`function` has its options filled in. It takes and returns the backend's kind of array."""

    def __init__(self, backend: Backend, op: Op, call: Call, accuracy: str | None) -> None:
        self.backend, self.op, self.call = backend, op, call
        kernel = choose_kernel(backend, op, call, accuracy)
        options = {name: call.options[name] for name in kernel.options}
        for name, value in options.items() if backend.arrays == "torch" else ():
            if isinstance(value, np.dtype):
                is_known = arrays.torch_has(value.name)
                options[name] = arrays.torch_dtype(value.name) if is_known else format_of(value)
            elif isinstance(value, np.ndarray):
                options[name] = self.argument(value)
        self.function: Callable[..., Any] = partial(kernel.function, **options)
        if kernel.function is op.eager:
            self.function = partial(_eagerly, self.function)
        if op.operands != op.declared:
            self.function = partial(_with_absent, self.function, op)
        if call.is_backward:
            self.function = partial(_gradients_through, self.function, op.name, {})

    def argument(self, x: Any) -> Any:
        """An array as the backend takes it: a view, or a copy on the GPU."""
        if isinstance(x, Quantized):
            return map_leaves(self.argument, x)
        if self.backend._takes_gpu_arrays:
            return devices.to_gpu(x, self.backend.arrays)
        return arrays.numpy_to_tensor(x) if self.backend.arrays == "torch" else x

    def split(self, returned: Any) -> tuple[Any, ...]:
        """What the function returned, as one item for each result."""
        _check_count(self.op.name, found := arrays.as_tuple(returned), self.call.results)
        return found

    def outputs(self, returned: Any) -> tuple[Array, ...]:
        """What the function returned, as NumPy arrays. Raises InvalidKernelError."""
        for x, result in zip(found := self.split(returned), self.call.results, strict=True):
            if not arrays.is_array(x):
                raise InvalidKernelError(
                    f"returned {type(x).__name__}, not an array, "
                    f"for {result.name} of {self.op.name}"
                )
        outputs = tuple(
            from_bytes(arrays.as_numpy(x, "the result"), result.format, result.shape)
            for x, result in zip(found, self.call.results, strict=True)
        )
        check_outputs(self.op.name, outputs, self.call.results)
        return outputs


def _check_count(op: str, found: Sequence[Any], due: Sequence[Result]) -> None:
    if len(found) != len(due):
        count, names = f"{len(found)} result{'s' * (len(found) != 1)}", (x.name for x in due)
        raise InvalidKernelError(f"returned {count}, where {op} has {len(due)}: {listing(names)}")


def check_outputs(op: str, outputs: Sequence[Array], due: Sequence[Result]) -> None:
    _check_count(op, outputs, due)
    for x, (fmt, shape, name) in zip(outputs, due, strict=True):
        if x.dtype != fmt.dtype or shape not in (None, x.shape):
            size = "" if shape is None else f" of shape {shape}"
            raise InvalidKernelError(
                f"returned {x.dtype} of shape {x.shape}, where {fmt.name}{size} is due "
                f"for {name} of {op}"
            )
