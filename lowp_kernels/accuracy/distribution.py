"""How a result's error is distributed: a histogram, and a map of where it lies."""

import math

import numpy as np

from lowp_kernels.numbers.formats import Array

_POWERS = range(-4, 17)
BIN_EDGES = (*(2.0**power for power in _POWERS), math.inf)
"""Each bin's largest error in ULPs. One more bin follows, for wrong NaNs and infinities."""
ROUNDED_BINS = BIN_EDGES.index(0.5) + 1
"""The number of bins, from the first, whose errors rounding to nearest can make."""
_MAP_CELLS = 32
"""The most cells along each side of the map."""


class ErrorDistribution:
    """Sorts a result's errors into bins. Give `watch` all of them, and then read `as_json`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._bins = shape, np.empty(math.prod(shape), np.uint8)
        self._counts = np.zeros(len(BIN_EDGES) + 1, np.int64)

    def watch(self, part: slice, errors: Array, wrong: Array | None = None) -> None:
        """Take the absolute float64 errors of a part of the flat result.

        The unused `wrong` lets this serve as a `Watcher` of accuracy/error.py.
        """
        # This is ceil(log2(error)), read from the exponent of the float just below the error.
        powers = ((errors.view(np.int64) - 1) >> 52) - 1022
        bins = np.clip(powers - _POWERS[0], 0, len(BIN_EDGES) - 1) + np.isinf(errors)
        self._bins[part] = bins
        self._counts += np.bincount(bins, minlength=self._counts.size)

    def _map(self, axes: list[int]) -> list[str]:
        """Draw the worst bin in each cell as a letter, where `a` is the first bin."""
        # With one axis the map is a single row. Any earlier axes are folded in by their maximum.
        height, width = [1, *(self._shape[axis] for axis in axes)][-2:]
        cells = self._bins.reshape(-1, height, width).max(axis=0)
        for axis, length in enumerate(cells.shape):
            count = min(length, _MAP_CELLS)
            cells = np.maximum.reduceat(cells, np.arange(count) * length // count, axis)
        return [bytes(row + ord("a")).decode() for row in cells]

    def as_json(self) -> dict[str, object]:
        """Give the histogram, and if an error is above ½ ULP, a map of the last two long axes."""
        axes = [axis for axis, length in enumerate(self._shape) if length > 1][-2:]
        has_map = axes and self._counts[ROUNDED_BINS:].any()
        return {
            "shape": list(self._shape),
            "histogram": np.trim_zeros(self._counts, "b").tolist(),
            **({"map": self._map(axes), "map_axes": axes} if has_map else {"map": None}),
        }
