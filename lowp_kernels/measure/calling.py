"""What a kernel is handed, and what it may give back."""

import sys
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from lowp_kernels import arrays, devices
from lowp_kernels.formats import Array
from lowp_kernels.ops.definition import Call
from lowp_kernels.plugin._backend import Backend, UnavailableError, UnsupportedError
from lowp_kernels.plugin._threads import set_num_threads
from lowp_kernels.support.names import one_line


class InvalidKernelError(Exception):
    """The kernel broke the rules, so its figures would mean nothing."""


def failure_of(error: BaseException, source: str) -> tuple[str, str]:
    """The status and the reason that a record gets for what its backend raised."""
    if isinstance(error, UnavailableError):
        return "unavailable", str(error).partition(" is unavailable: ")[2]
    if isinstance(error, UnsupportedError | NotImplementedError):
        return "unsupported", " ".join(str(error).split()) or "not implemented"
    if isinstance(error, InvalidKernelError):
        return "invalid", str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == source]
    return "error", one_line(error) + (f" (line {lines[-1]})" if lines else "")


def limit_threads(count: int) -> None:
    """Set our limit, and that of the thread pools which other people's kernels use."""
    set_num_threads(count)
    threadpool_limits(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)


def flat_bits(x: Array) -> Array:
    """The bits of a dense array, as a flat view."""
    return arrays.as_bits(x).ravel(order="K")


def as_arguments(backend: Backend, operands: Sequence[Array]) -> tuple[Any, ...]:
    """Of the kind that the backend takes: views, or copies on the GPU."""
    if backend._takes_gpu_arrays:
        return tuple(devices.to_gpu(x, backend.arrays) for x in operands)
    return tuple(map(arrays.numpy_to_tensor, operands) if backend.arrays == "torch" else operands)


def on_host(arguments: Sequence[Any]) -> list[Array]:
    return [arrays.as_numpy(x, "the input") for x in arguments]


def as_output(result: Any, call: Call) -> Array:
    if not (
        arrays.is_tensor(result)
        or arrays.is_cupy(result)
        or isinstance(result, np.ndarray | np.generic)
    ):
        raise InvalidKernelError(f"returned {type(result).__name__}, not an array")
    output = arrays.as_numpy(result, "the result")
    if (output.dtype, output.shape) != (call.format.dtype, call.kernel_shape):
        raise InvalidKernelError(
            f"returned {output.dtype} of shape {output.shape}, "
            f"where {call.format.name} of shape {call.kernel_shape} is due"
        )
    return output
