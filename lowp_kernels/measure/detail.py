"""Where a result's error is: its worst element, a histogram and a map."""

import math
from typing import Any

import numpy as np

from lowp_kernels.formats import Array
from lowp_kernels.measure.case import Case
from lowp_kernels.ops import OPS
from lowp_kernels.ops.error import worst_of
from lowp_kernels.ops.exact import Exact, exact_text

_FIRST, _LAST = -4, 16
BIN_EDGES = (*(2.0**power for power in range(_FIRST, _LAST + 1)), math.inf)
"""Each bin's largest error in ULPs. One more bin follows, for NaN and infinities not due."""
_MAP_CELLS, _INPUTS_SHOWN = 32, 16


def number_text(value: Any) -> str:
    return repr(int(value) if value.dtype.kind in "iu" else float(value))


def _sources(case: Case, x: Array, index: tuple[int, ...]) -> dict[str, Any]:
    op, texts, count = OPS[case.op], [], 0
    shown: list[str] = []
    names = op.operands if len(op.operands) > 1 else ("x",)
    for name, operand in zip(names, case.operands(x), strict=True):
        box = op.sources(case.call, operand.shape, index)
        values = np.asarray(operand[box])
        places = (f"{s.start}" if s.stop == s.start + 1 else f"{s.start}:{s.stop}" for s in box)
        texts.append(f"{name}[{', '.join(places)}]" if box else name)
        count += values.size
        shown += map(number_text, values.flat[:_INPUTS_SHOWN])
    return {"source": ", ".join(texts), "source_count": count, "inputs": shown}


class Survey:
    """Give `watch` to `measure_error`, and then ask for the `detail`."""

    def __init__(self, exact: Exact) -> None:
        self._exact = exact
        self._bins = np.empty(exact.rounded.size, np.uint8)
        self._counts = np.zeros(len(BIN_EDGES) + 1, np.int64)
        self._worst, self._place = (False, -1.0), 0

    def watch(self, part: slice, errors: Array, wrong: Array) -> None:
        # One below a power of two has the exponent before it, so each bin keeps its upper edge.
        powers = ((errors.view(np.int64) - 1) >> 52) - 1022
        bins = np.clip(powers - _FIRST, 0, len(BIN_EDGES) - 1) + np.isinf(errors)
        self._bins[part] = bins
        self._counts += np.bincount(bins, minlength=self._counts.size)
        rank, here = worst_of(errors, wrong)
        if rank > self._worst:
            self._worst, self._place = rank, part.start + here

    def _map(self) -> list[str] | None:
        """The worst bin in each cell of the last two axes, as a letter: `a` is the first bin."""
        shape = self._exact.shape
        if len(shape) < 3:
            return None
        cells = self._bins.reshape(-1, *shape[-2:]).max(axis=0)
        for axis, length in enumerate(cells.shape):
            count = min(length, _MAP_CELLS)
            cells = np.maximum.reduceat(cells, np.arange(count) * length // count, axis)
        return [bytes(row + ord("a")).decode() for row in cells]

    def detail(self, case: Case, variant: int, x: Array, result: Array) -> dict[str, Any] | None:
        if not result.size:
            return None
        index = tuple(map(int, np.unravel_index(self._place, result.shape)))
        error = self._worst[1]
        return {
            "variant": variant,
            "shape": list(result.shape),
            "index": list(index),
            **_sources(case, x, index),
            "exact": exact_text(self._exact, self._place),
            "rounded": repr(float(self._exact.rounded[self._place])),
            "got": repr(float(result[index])),
            "ulp": "inf" if error == math.inf else error,
            "histogram": np.trim_zeros(self._counts, "b").tolist(),
            "map": self._map(),
        }
