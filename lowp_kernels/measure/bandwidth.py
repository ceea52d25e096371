"""The speed of a plain copy of memory on the CPU, which is the ceiling for most kernels."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from lowp_kernels.measure.timer import SAMPLE_SECONDS

_SMALLEST = 1 << 18
"""Below about this many bytes for each thread, the call costs as much as the copy."""


def _copy_rate(size: int) -> float:
    """Measure one thread, which alternates between two sources as a timed kernel does."""
    sources, target = np.ones((2, size), np.uint8), np.ones(size, np.uint8)
    rates = []
    for _ in range(7):  # A rough choice: enough for the median to ignore a disturbed sample.
        begin, copies = time.perf_counter(), 0
        while copies < 2 or time.perf_counter() < begin + SAMPLE_SECONDS:
            np.copyto(target, sources[copies % 2])
            copies += 1
        rates.append(2 * size * copies / (time.perf_counter() - begin))
    return statistics.median(rates)


@cache
def copy_bandwidth(traffic: int, threads: int) -> float | None:
    """Measure the bytes read plus written per second by a copy of `traffic` bytes in all.

    With a kernel's own traffic, the copy works in the same level of cache as the kernel.
    """
    if traffic < _SMALLEST * threads:
        return None
    with ThreadPoolExecutor(threads) as pool:
        # Each byte is both read and written, so a thread's array is half its share of the traffic.
        return sum(pool.map(_copy_rate, [traffic // (2 * threads)] * threads))
