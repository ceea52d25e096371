"""What outputs show only as a whole: a bias in stochastic rounding, or a quantizer's choices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from lowp_kernels.accuracy.bias import chance_limit
from lowp_kernels.accuracy.exact import Exact, chunks
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.fpenv import ieee_arithmetic
from lowp_kernels.support.names import format_number

_ALLOWED_ULP = 2**-7
"""The bias that is no fault. A kernel that rounds with 7 random bits or more stays within it."""
_SURPRISE = math.log(10 / 1e-9)
"""An honest kernel fails under once in 10^9, over 10 tests: five groups, each with two sides."""
_LARGE_ULP = 0.1
"""If a bias of this size could have gone unseen, a note says so."""

# Rounding to nearest is unbiased over all values, and so is rounding down over both signs. So the
# elements are sorted into four cells, by sign and by half of the gap, and tested in these groups.
_GROUPS = {
    "": [0, 1, 2, 3],
    " on positive values": [0, 1],
    " on negative values": [2, 3],
    " where the dropped fraction is under a half": [0, 2],
    " where the dropped fraction is a half or more": [1, 3],
}


@dataclass
class Review:
    """The findings on the outputs of a call, taken together."""

    snr_db: float | None = None
    """A quantizer's signal-to-noise ratio, if that is finite."""
    notes: list[str] = field(default_factory=list)
    """Which convention the results follow, and what could not be judged."""
    fault: str | None = None
    """Why the results are wrong, whatever the kernel promised."""
    is_stochastic: bool = False

    def with_another(self, other: "Review") -> "Review":
        """Merge in the review of another input or call, keeping the worse of the two."""
        ratios = [x.snr_db for x in (self, other) if x.snr_db is not None]
        notes = list(dict.fromkeys([*self.notes, *other.notes]))
        fault = self.fault or other.fault
        return Review(min(ratios, default=None), notes, fault, self.is_stochastic)


def _sums_by_cell(got: Array, exact: Exact, part: slice) -> Array:
    """Give three rows, with each cell's count, its sum of errors, and that sum's variance."""
    assert exact.neighbours
    # The exact value lies between `inner` (toward zero) and `outer`. It is `offset` ULPs from the
    # `nearest` of the two.
    inner, outer, nearest = (x[part].astype(np.float64) for x in (*exact.neighbours, exact.rounded))
    got, offset = got.astype(np.float64), np.abs(exact.offset[part], dtype=np.float64)
    is_counted = (inner != outer) & np.isfinite(outer) & ((got == inner) | (got == outer))
    chance_of_outer = np.where(nearest == inner, offset, 1 - offset)[is_counted]
    cells = 2 * (outer[is_counted] < 0) + (chance_of_outer >= 0.5)
    errors = (got == outer)[is_counted] - chance_of_outer
    terms = None, errors, chance_of_outer * (1 - chance_of_outer)
    return np.array([np.bincount(cells, weights, 4) for weights in terms], np.float64)


def _bias_limit(count: float, variance: float) -> float:
    """Give the largest mean error that passes, from the variance of the sum of the errors."""
    if not count:
        return math.inf
    # The allowed bias shifts each chance p, and so adds at most itself to each variance p(1 - p).
    standard_error = math.sqrt(variance + _ALLOWED_ULP * count) / count
    return _ALLOWED_ULP + chance_limit(standard_error, _SURPRISE, largest_term=1 / count)


@ieee_arithmetic()
def _review_stochastic(result: Array, exact: Exact) -> Review:
    """Test whether stochastic rounding goes away from zero as often as it should."""
    flat, sums = result.reshape(-1), np.zeros((3, 4))
    for part in chunks(flat.size):
        sums += _sums_by_cell(flat[part], exact, part)
    for where, cells in _GROUPS.items():
        count, total, variance = sums[:, cells].sum(1)
        limit = _bias_limit(count, variance)
        if count and abs(total / count) > limit:
            bias = f"a bias of {format_number(total / count, signed=True)} ULP{where}"
            explained = f"chance explains {format_number(limit)}"
            fault = f"its stochastic rounding has {bias}, and {explained}"
            return Review(fault=fault, is_stochastic=True)
    if _bias_limit(sums[0].sum(), sums[2].sum()) > _LARGE_ULP:
        note = f"too few results were rounded to show a bias of {_LARGE_ULP} ULP"
        return Review(notes=[note], is_stochastic=True)
    return Review(is_stochastic=True)


def review(
    outputs: Sequence[Array], exacts: Sequence[Exact]
) -> tuple[Sequence[Exact], Review | None]:
    """Give the exact value that each output is held to, and their review if they need one.

    A quantizer's first result has a `reviewer`, which holds its elements to the scales it chose.
    Other exact values stay as given. Only stochastically rounded ones have `neighbours` to review.
    """
    if exacts[0].reviewer and len(exacts) > 1:
        return exacts[0].reviewer(outputs, exacts)
    pairs = zip(outputs, exacts, strict=True)
    reviews = [_review_stochastic(output, exact) for output, exact in pairs if exact.neighbours]
    return exacts, reduce(Review.with_another, reviews) if reviews else None
