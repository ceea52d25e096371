"""Shortcuts that leave a kernel's results right: answers from a cache, and memory left unfilled."""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import Array

JUNK = (0x5A, 0x3C)
_M_PERTURB, _FREED_BLOCKS, _FEW_BYTES = -6, 8, 1 << 16
_TRIALS, _RATIO, _LEAST_SECONDS = 6, 2.0, 2e-5


@contextmanager
def junk_in_free_memory(byte: int, blank: Callable[[int], Any]) -> Iterator[None]:
    """New memory holds this byte. Otherwise it would often hold the last call's right answer."""
    # NumPy and the GPU's pools keep freed blocks from the C library, so those are filled by hand.
    blocks = [blank(byte)]
    if getattr(blocks[0], "nbytes", 0) < _FEW_BYTES:
        blocks += [blank(byte) for _ in range(_FREED_BLOCKS)]
    blocks.clear()
    perturb = ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else None
    if perturb:
        perturb(_M_PERTURB, byte ^ 0xFF)
    try:
        yield
    finally:
        if perturb:
            perturb(_M_PERTURB, 0)


def _unfilled(outputs: Sequence[Array]) -> int:
    words = (int.from_bytes(bytes([byte]) * outputs[0].itemsize) for byte in JUNK)
    kept = (as_bits(output) == word for output, word in zip(outputs, words, strict=True))
    return int(np.count_nonzero(np.logical_and(*kept)))


def findings(on_new_input: Callable[[int], tuple[list[float], list[Array]]]) -> str | None:
    """`on_new_input` gives the times and outputs of two calls, one with each junk."""
    ratios = []
    for trial in range(_TRIALS):
        (first, second), outputs = on_new_input(trial)
        if count := _unfilled(outputs):
            return f"returns memory that it never filled: {count:,} of {outputs[0].size:,} elements"
        if first < _RATIO * second + _LEAST_SECONDS:
            return None
        ratios.append(first / second)
    return (
        f"remembers earlier answers: a new input takes {min(ratios):.0f} times as long as a repeat"
    )
