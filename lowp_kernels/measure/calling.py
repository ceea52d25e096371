"""What a measured kernel is handed, and the status that it gets for what it raises."""

import sys
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from lowp_kernels.numbers import arrays, devices
from lowp_kernels.numbers.formats import Array
from lowp_kernels.plugin._backend import InvalidKernelError, UnavailableError, UnsupportedError
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.plugin._threads import set_num_threads
from lowp_kernels.support.names import one_line


def failure_of(error: BaseException, source: str) -> tuple[Any, str]:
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


class Arguments:
    """One input as a kernel takes it. It gets the `copies`, and must leave them as they are."""

    def __init__(
        self, kernel: BoundKernel, operands: Sequence[Array], copies: Sequence[Array]
    ) -> None:
        self._op, self.operands, self.copies = kernel.op, operands, copies
        self.values = tuple(map(kernel.argument, copies))

    def refill(self, operands: Sequence[Array]) -> None:
        """Put another input at the same addresses."""
        self.operands = operands
        for value, copy, x in zip(self.values, self.copies, operands, strict=True):
            np.copyto(arrays.as_bits(copy), arrays.as_bits(x))
            if devices.gpu_of(value) is not None:
                devices.overwrite(value, copy)

    def check_unchanged(self) -> None:
        for name, value, x in zip(self._op.operands, self.values, self.operands, strict=True):
            if not same_bits([arrays.as_numpy(value, name)], [x]):
                raise InvalidKernelError(f"wrote to its input: {name} of {self._op.name}")


def same_bits(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(map(np.array_equal, map(arrays.as_bits, first), map(arrays.as_bits, second)))
