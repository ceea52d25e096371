"""What is acceptable in a result of *codes*: integers, Booleans, and floats of 8 bits or fewer.

A code is not near its exact value, but equal to it. Only where rounding before it could change it
may it differ, and then within the range that the reference's own runs have shown.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.trees import float_format

_FLIPS_FACTOR = 3
"""A kernel may differ from the exact codes this many times as often as any usual run did."""
_SPARE_FLIPS = 16
"""And this many times more, since a count of rare flips scatters widely."""


def is_code(fmt: Format | None) -> bool:
    """Say whether values are codes, given their `float_format`."""
    return fmt is None or fmt.dtype.itemsize == 1


class Selection(NamedTuple):
    """The indices that an argmax, a top-k or a sort gave, and the values that it chose among."""

    candidates: Array
    axis: int
    indices: Array
    """They have as many axes as the candidates."""

    @classmethod
    def of(cls, candidates: Array, axis: int | None, indices: Array) -> Self | None:
        """Copy what a call took and gave, unless it is empty. Without an `axis`, it saw one row."""
        candidates, indices = np.array(candidates), np.array(indices)
        if not (candidates.ndim and indices.size):
            return None
        if axis is None:
            return cls(candidates.reshape(-1), 0, indices.reshape(-1))
        shape = list(candidates.shape)
        shape[axis] = -1
        return cls(candidates, axis % len(shape), indices.reshape(shape))

    def in_shape(self, indices: Array) -> Array:
        """Give a result's indices the axes of the candidates."""
        shape = list(self.indices.shape)
        shape[self.axis] = -1
        return indices.reshape(shape).astype(np.int64)


def selection_behind(exact: Array, selections: Iterable[Selection]) -> Selection | None:
    """Find the selection whose indices, or a few from either end of its axis, are this result."""
    for selection in selections:
        length = selection.indices.shape[selection.axis]
        count, rest = divmod(exact.size * length, max(selection.indices.size, 1))
        if exact.dtype.kind in "iu" and not rest and 0 < count <= length:
            first, last = np.arange(count), np.arange(length - count, length)
            for places in (first, last, first[::-1], last[::-1]):
                taken = selection.indices.take(places, selection.axis)
                if np.array_equal(taken.reshape(-1), exact.reshape(-1)):
                    return selection
    return None


class CodeRange:
    """The lowest and the highest value that each element has had in the reference's runs.

    Indices from a `selection` count by the values that they select, so any way to break a tie is
    right, and an index that merely lies between two right ones is not.
    """

    def __init__(self, exact: Array, eager: Array, selection: Selection | None = None) -> None:
        self._exact, self._selection = exact, selection
        self._low = self._high = self._values(exact)
        self._may_be_nan = self._low != self._low
        self._most_flips = 0
        """The most elements that eager or a usual run had unlike the exact ones."""
        self.include(eager, is_usual=True)

    def _values(self, codes: Array) -> Array:
        if not (selection := self._selection):
            return codes.astype(np.float64) if float_format(codes) else codes
        # An index outside the candidates is wrong in any case, so it may select anything here.
        places = selection.in_shape(codes) % selection.candidates.shape[selection.axis]
        return np.take_along_axis(selection.candidates, places, selection.axis).reshape(codes.shape)

    def _flips(self, codes: Array) -> Array:
        return np.flatnonzero((codes != self._exact) & (codes == codes))

    def include(self, codes: Array, *, is_usual: bool) -> None:
        """Widen the range by one more run. A *usual* one has no more error than a kernel should."""
        if is_usual:
            self._most_flips = max(self._most_flips, self._flips(codes).size)
        values = self._values(codes)
        self._low, self._high = np.fmin(self._low, values), np.fmax(self._high, values)
        self._may_be_nan |= values != values

    def is_wrong(self, codes: Array) -> Array:
        """Mark the elements that no rounding accounts for."""
        values = self._values(codes)
        is_within = (self._low <= values) & (values <= self._high)
        is_wrong = ~(is_within | (self._may_be_nan & (values != values)))
        if selection := self._selection:
            indices, axis = selection.in_shape(codes), selection.axis
            is_invalid = (indices < 0) | (indices >= selection.candidates.shape[axis])
            is_repeat = np.diff(np.sort(indices, axis), axis=axis) == 0
            is_wrong |= (is_invalid | is_repeat.any(axis, keepdims=True)).reshape(codes.shape)
        return is_wrong

    def surplus_flips(self, codes: Array) -> Array:
        """Give the flat indices of the codes that are not exact, if there are too many of them.

        Each may be within its range, as after a gain of 1% where the reference rounds to bfloat16.
        """
        flips = self._flips(codes)
        is_surplus = flips.size > _FLIPS_FACTOR * self._most_flips + _SPARE_FLIPS
        return flips if is_surplus and not self._selection else flips[:0]

    def sensitivity(self) -> float:
        """Give the smallest gain that takes some code out of its range, or inf if none would."""
        sizes = np.abs(self._exact.astype(np.float64))
        fmt = float_format(self._exact)
        # A gain changes a code once it covers half of the step to the next one.
        half_step = np.maximum(sizes, 2.0**fmt.min_exponent) * 2.0**-fmt.precision if fmt else 0.5
        if self._selection:
            room = np.where(self._low == self._high, 0, np.inf)
        else:
            room = self._high.astype(np.float64) - self._low.astype(np.float64)
        with np.errstate(all="ignore"):
            gains = (room + half_step) / sizes
        return float(f"{np.min(gains, where=gains <= 1, initial=math.inf):.2g}")
