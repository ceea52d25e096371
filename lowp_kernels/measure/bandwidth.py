"""The speed of a plain copy, which is the ceiling for most kernels."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from lowp_kernels.measure.timing import SAMPLE_SECONDS

_SMALLEST = 1 << 18
"""Below this many bytes the call costs as much as the copy."""


def _copy_rate(size: int) -> float:
    sources, target = np.ones((2, size), np.uint8), np.ones(size, np.uint8)
    rates = []
    for _ in range(7):
        begin, copies = time.perf_counter(), 0
        while copies < 2 or time.perf_counter() < begin + SAMPLE_SECONDS:
            np.copyto(target, sources[copies % 2])
            copies += 1
        rates.append(2 * size * copies / (time.perf_counter() - begin))
    return statistics.median(rates)


@cache
def copy_bandwidth(traffic: int, threads: int) -> float | None:
    """Bytes read plus bytes written per second, by a copy with that much traffic in all.

    The same traffic keeps the copy in the same level of cache as the kernel.
    """
    if traffic < _SMALLEST * threads:
        return None
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(_copy_rate, [traffic // (2 * threads)] * threads))
