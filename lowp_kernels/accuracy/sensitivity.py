"""A check's test of itself: the smallest gain that it would have caught in an output that passed.

A *gain* of 0.003 multiplies every element by 1.003 or 0.997, and rounds it to its format again. It
is planted in a sample of rows and columns, and what it does to their scores (errors in units of
rounding noise) is added to the figures of the whole output.
"""

import math
from bisect import bisect_left
from functools import partial

import numpy as np

from lowp_kernels.accuracy.limits import Limits
from lowp_kernels.accuracy.scores import ScoreSummary, standard_error_of
from lowp_kernels.accuracy.truth import Truth, Units, sample_table
from lowp_kernels.numbers.formats import Array

_GAINS = [
    *(
        step * 10.0**power
        for power in range(-8, 0)
        for step in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
    ),
    1,
]
"""The gains to try, in rising order. A loss of 1 makes the output zeros."""
_MARGIN = 1.25
"""A planted fault must break a limit by this factor, as a real one would get more runs of noise."""


class _Sample:
    """Some rows and columns of an output, which include the element at the flat index `peak`."""

    def __init__(self, truth: Truth, units: Units, got: Array, peak: int) -> None:
        table = sample_table(got.shape, peak)
        self._shape, self._places, self._units = table.shape, table.reshape(-1), units
        self._dtype, self._got = got.dtype, got.reshape(-1)[self._places].astype(np.float64)
        self._exact, self._unit = truth.exact.reshape(-1)[self._places], units.at(self._places)
        self._is_counted = np.isfinite(self._got) & np.isfinite(self._exact)
        self._before = self._scores(0)

    def _scores(self, gain: float) -> Array:
        planted = (self._got * (1 + gain)).astype(self._dtype).astype(np.float64)
        exact = self._exact * (1 + self._units.excused_gain(planted, self._places))
        return np.where(self._is_counted, (planted - exact) / self._unit, 0).reshape(self._shape)

    def would_fail(self, kernel: ScoreSummary, limits: Limits, sign: int, gain: float) -> bool:
        """Say whether the output that `kernel` summarises would break a limit with this gain."""
        scores = self._scores(sign * gain)
        after, before = (np.clip(x, -kernel.clip, kernel.clip) for x in (scores, self._before))
        change = (after - before) / kernel.share
        added_square = float(np.mean(after**2 - before**2)) / kernel.share
        rms = math.sqrt(max(kernel.figures.rms**2 + added_square, 0))
        scatter = standard_error_of((change.mean(0), kernel.width), (change.mean(1), kernel.height))
        limit = limits.given(rms, math.hypot(kernel.bias_standard_error, scatter))
        return bool(
            np.abs(scores).max() > _MARGIN * limit["largest"]
            or rms > _MARGIN * limit["rms"]
            or abs(kernel.figures.bias + change.mean()) > _MARGIN * limit["bias"]
        )


def sensitivity_of(
    truth: Truth, units: Units, got: Array, kernel: ScoreSummary, limits: Limits
) -> float:
    """Give the smallest gain that fails in both directions, or inf if zeros would pass."""

    def smallest_gain(peak: int) -> float:
        fails = partial(_Sample(truth, units, got, peak).would_fail, kernel, limits)
        place = bisect_left(_GAINS, True, key=partial(fails, -1))
        if place < len(_GAINS) and not fails(1, _GAINS[place]):
            place = bisect_left(_GAINS, True, place, len(_GAINS) - 1, key=partial(fails, 1))
        return float(f"{_GAINS[place]:.2g}") if place < len(_GAINS) else math.inf

    if (gain := smallest_gain(0)) < math.inf:
        return gain
    # A result that is mostly zeros may have had nothing else in the sample.
    return smallest_gain(int(np.nan_to_num(np.abs(truth.exact), posinf=0).argmax()))
