"""Shortcuts that leave a kernel's results right: answers from a cache, and memory left unfilled."""

import ctypes
import math
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import Array
from lowp_kernels.measure.calling import InvalidKernelError, as_arguments, as_output, flat_bits
from lowp_kernels.measure.gpu import gpu_for
from lowp_kernels.ops.definition import Call
from lowp_kernels.plugin._backend import Backend

_JUNK, _JUNK_TURNS = (0x5A, 0x3C), 12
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


class Audit:
    """`operands` are changed in place and restored. `other` is the arguments of another input."""

    def __init__(
        self,
        backend: Backend,
        call: Call,
        kernel: Callable[..., Any],
        operands: Sequence[Array],
        other: Sequence[Any],
    ) -> None:
        self._backend, self._call, self._kernel = backend, call, kernel
        self._operands, self._other, self._gpu = operands, other, gpu_for(backend)

    @contextmanager
    def _new_input(self, number: int) -> Iterator[Sequence[Any]]:
        flat = flat_bits(self._operands[0])
        changed = flat[number :: max(flat.size // 16, 1)]
        changed ^= 1
        try:
            yield as_arguments(self._backend, self._operands)
        finally:
            changed ^= 1

    def _timed(self, arguments: Sequence[Any]) -> tuple[float, Any]:
        if self._gpu:
            return self._gpu.time(partial(self._kernel, *arguments))
        begin = time.perf_counter()
        result = self._kernel(*arguments)
        return time.perf_counter() - begin, result

    def _blanks(self, junk: int) -> list[Any]:
        """Of the result's size, and if that is small also of the accumulators that it may have."""
        count, own = math.prod(self._call.kernel_shape), self._call.format.dtype.itemsize
        sizes = [count * own]
        if count < _FEW:
            sizes = [count * width for width in {own, 4, 8}] * _FREED_BLOCKS
        blanks = [np.full(size, junk, np.uint8) for size in sizes]
        return list(as_arguments(self._backend, blanks)) if self._gpu else blanks

    def _amid_junk(self, arguments: Sequence[Any], junk: int) -> tuple[float, Array]:
        with _junk_in_free_memory(junk, self._blanks):
            seconds, result = self._timed(arguments)
        return seconds, as_bits(as_output(result, self._call)).copy()

    def _warm(self, arguments: Sequence[Any]) -> float:
        self._timed(self._other)
        return self._timed(arguments)[0]

    def run(self) -> None:
        """Raises InvalidKernelError. An honest kernel is mostly called just twice."""
        with self._new_input(0) as arguments:
            (new, first), (repeat, second) = (self._amid_junk(arguments, junk) for junk in _JUNK)
            # Bits that merely vary would not follow the junk so many times.
            turns = [*zip(_JUNK, (first, second), strict=True)] * _JUNK_TURNS
            follows = (np.array_equal(self._amid_junk(arguments, j)[1], bits) for j, bits in turns)
            if (count := np.count_nonzero(first != second)) and all(follows):
                raise InvalidKernelError(
                    f"returns memory that it never filled: {count:,} of {first.size:,} elements "
                    "depend on what was there before"
                )
        for trial in range(1, _TRIALS + 1):
            if new < _RATIO * repeat + _LEAST_SECONDS:
                return
            if trial < _TRIALS:
                with self._new_input(trial) as arguments:
                    new, repeat = self._warm(arguments), self._warm(arguments)
        ratio = f"{new / repeat:.0f} times as long as a repeat"
        raise InvalidKernelError(f"remembers earlier answers: a new input takes {ratio}")
