"""How a result's error is distributed: a histogram, and a map of where it lies."""

import math

import numpy as np

from lowp_kernels.numbers.formats import Array

_FIRST, _LAST = -4, 16
BIN_EDGES = (*(2.0**power for power in range(_FIRST, _LAST + 1)), math.inf)
"""Each bin's largest error in ULPs. One more bin follows, for NaN and infinities not due."""
_MAP_CELLS = 32


class ErrorDistribution:
    """Pass `watch` to `measure_error`, and then read the `histogram` and the `map`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._bins = shape, np.empty(math.prod(shape), np.uint8)
        self._counts = np.zeros(len(BIN_EDGES) + 1, np.int64)

    def watch(self, part: slice, errors: Array, wrong: Array) -> None:
        # One below a power of two has the exponent before it, so each bin keeps its upper edge.
        powers = ((errors.view(np.int64) - 1) >> 52) - 1022
        bins = np.clip(powers - _FIRST, 0, len(BIN_EDGES) - 1) + np.isinf(errors)
        self._bins[part] = bins
        self._counts += np.bincount(bins, minlength=self._counts.size)

    def histogram(self) -> list[int]:
        return np.trim_zeros(self._counts, "b").tolist()

    def map(self) -> list[str] | None:
        """The worst bin in each cell of the last two axes, as a letter: `a` is the first bin."""
        if len(self._shape) < 3:
            return None
        cells = self._bins.reshape(-1, *self._shape[-2:]).max(axis=0)
        for axis, length in enumerate(cells.shape):
            count = min(length, _MAP_CELLS)
            cells = np.maximum.reduceat(cells, np.arange(count) * length // count, axis)
        return [bytes(row + ord("a")).decode() for row in cells]
