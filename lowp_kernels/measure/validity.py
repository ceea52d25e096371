"""What spoils a measurement: an exception, a write to an input, an answer from a cache, or memory
that was left unfilled."""

import ctypes
import platform
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.numbers import arrays, devices
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.quantized import parts_of
from lowp_kernels.plugin._backend import InvalidKernelError, UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import file_of
from lowp_kernels.plugin._kernel import BoundKernel
from lowp_kernels.support.names import one_line
from lowp_kernels.workers.worker import WorkerError


def failure_of(error: BaseException, source: str) -> tuple[Any, str]:
    """The status and the reason that a record gets for what its backend raised."""
    if isinstance(error, UnavailableError):
        return "unavailable", str(error).partition(" is unavailable: ")[2]
    if isinstance(error, UnsupportedError | NotImplementedError):
        return "unsupported", " ".join(str(error).split()) or "not implemented"
    if isinstance(error, WorkerError):
        return error.status, str(error)
    if isinstance(error, InvalidKernelError):
        return "invalid", str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file_of(source)]
    return "error", one_line(error) + (f" (line {lines[-1]})" if lines else "")


def _parts(operands: Sequence[Any]) -> list[Any]:
    return [part for x in operands for part in parts_of(x)]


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
        for value, copy, x in zip(*map(_parts, (self.values, self.copies, operands)), strict=True):
            np.copyto(arrays.as_bits(copy), arrays.as_bits(x))
            if devices.gpu_of(value) is not None:
                devices.overwrite(value, copy)

    def check_unchanged(self) -> None:
        for name, value, x in zip(self._op.operands, self.values, self.operands, strict=True):
            if not same_bits(
                [arrays.as_numpy(part, name) for part in parts_of(value)], parts_of(x)
            ):
                raise InvalidKernelError(f"wrote to its input: {name} of {self._op.name}")


def same_bits(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return all(map(np.array_equal, map(arrays.as_bits, first), map(arrays.as_bits, second)))


_JUNK, _JUNK_TURNS, _OFTEN = (0x5A, 0x3C), 30, 9
_M_PERTURB, _FREED_BLOCKS, _FEW = -6, 8, 1 << 14
_TRIALS, _RATIO, _LEAST_SECONDS = 6, 2.0, 2e-5


@contextmanager
def _junk_in_free_memory(byte: int, blanks: Callable[[int], Any]) -> Iterator[None]:
    """New memory holds this byte. Otherwise it would often hold the last call's right answer."""
    # NumPy and the GPU's pools keep freed blocks from the C library, so those are filled by hand.
    blanks(byte)
    perturb = ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else None
    if perturb:
        perturb(_M_PERTURB, byte ^ 0xFF)
    try:
        yield
    finally:
        if perturb:
            perturb(_M_PERTURB, 0)


class ShortcutCheck:
    """Finds cached answers and unwritten output. It edits the first input, and restores it."""

    def __init__(
        self, kernel: BoundKernel, inputs: Sequence[Arguments], outputs: Sequence[Array]
    ) -> None:
        self._kernel, self._outputs, self._gpu = kernel, outputs, gpu_for(kernel.backend)
        self._operands, self._other = inputs[0].copies, inputs[1].values
        self._main = parts_of(self._operands[kernel.op.operands.index(kernel.op.main)])[0]

    @contextmanager
    def _new_input(self, number: int) -> Iterator[Sequence[Any]]:
        flat = as_bits(self._main).ravel(order="K")
        changed = flat[number :: max(flat.size // 16, 1)]
        changed ^= 1
        try:
            yield list(map(self._kernel.argument, self._operands))
        finally:
            changed ^= 1

    def _timed(self, arguments: Sequence[Any]) -> tuple[float, Any]:
        if self._gpu:
            return self._gpu.time_from_idle(partial(self._kernel.function, *arguments))[::2]
        begin = time.perf_counter()
        result = self._kernel.function(*arguments)
        return time.perf_counter() - begin, result

    def _junk_buffers(self, junk: int) -> list[Any]:
        """Buffers of junk, sized like each result and like the accumulators of a small one."""
        sizes = []
        for x in self._outputs:
            widths = [*{x.itemsize, 4, 8}] * _FREED_BLOCKS if x.size < _FEW else [x.itemsize]
            sizes += [x.size * width for width in widths]
        blanks = [np.full(size, junk, np.uint8) for size in sizes]
        return list(map(self._kernel.argument, blanks)) if self._gpu else blanks

    def _amid_junk(self, arguments: Sequence[Any], junk: int) -> tuple[float, list[Array]]:
        with _junk_in_free_memory(junk, self._junk_buffers):
            seconds, result = self._timed(arguments)
        return seconds, [as_bits(x).copy() for x in self._kernel.outputs(result)]

    def _follows_junk(self, arguments: Sequence[Any]) -> bool:
        """Whether each junk often gives bits that the other never does. Some blocks escape it."""
        seen: list[Counter[int]] = [Counter(), Counter()]
        for turn in range(_JUNK_TURNS):
            for counts, junk in zip(seen, _JUNK, strict=True):
                counts[hash(tuple(x.tobytes() for x in self._amid_junk(arguments, junk)[1]))] += 1
            if turn == _OFTEN and all(max(counts.values()) == 1 for counts in seen):
                return False  # Its bits merely vary.
        pairs = seen, seen[::-1]
        return all(any(own[x] >= _OFTEN for x in own.keys() - other) for own, other in pairs)

    def _warm(self, arguments: Sequence[Any]) -> float:
        self._timed(self._other)
        return self._timed(arguments)[0]

    def run(self) -> None:
        """Raises InvalidKernelError. An honest kernel is mostly called just twice."""
        with self._new_input(0) as arguments:
            (new, first), (repeat, second) = (self._amid_junk(arguments, junk) for junk in _JUNK)
            if not same_bits(first, second) and self._follows_junk(arguments):
                count = sum(map(np.count_nonzero, map(np.not_equal, first, second)))
                raise InvalidKernelError(
                    f"returns memory that it never filled: {count:,} of "
                    f"{sum(x.size for x in first):,} elements depend on what was there before"
                )
        for trial in range(1, _TRIALS + 1):
            if new < _RATIO * repeat + _LEAST_SECONDS:
                return
            if trial < _TRIALS:
                with self._new_input(trial) as arguments:
                    new, repeat = self._warm(arguments), self._warm(arguments)
        ratio = f"{new / repeat:.0f} times as long as a repeat"
        raise InvalidKernelError(f"remembers earlier answers: a new input takes {ratio}")
