"""Whether stochastic rounding goes away from zero as often as it should."""

import math

import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.fpenv import ieee_arithmetic

_ALLOWED = 2**-7
"""In ULPs. Noise of 7 bits or more stays within it."""
_TAIL = math.log(10 / 1e-9)
"""An honest kernel fails one of the five groups, on either side, less than once in 10^9."""
_TELLING = 0.1

# Rounding to nearest is unbiased over all values, and so is rounding down over both signs.
_GROUPS = {
    "": [0, 1, 2, 3],
    " on positive values": [0, 1],
    " on negative values": [2, 3],
    " where the dropped fraction is under a half": [0, 2],
    " where the dropped fraction is a half or more": [1, 3],
}


def _sums(got: Array, exact: Exact, part: slice) -> Array:
    """By sign and by half of the gap: the count, the sum of the errors, and its variance."""
    assert exact.neighbours
    inner, outer, near = (x[part].astype(np.float64) for x in (*exact.neighbours, exact.rounded))
    got, offset = got.astype(np.float64), np.abs(exact.offset[part], dtype=np.float64)
    kept = (inner != outer) & np.isfinite(outer) & ((got == inner) | (got == outer))
    chance = np.where(near == inner, offset, 1 - offset)[kept]
    group = 2 * (outer[kept] < 0) + (chance >= 0.5)
    terms = None, (got == outer)[kept] - chance, chance * (1 - chance)
    return np.array([np.bincount(group, weights, 4) for weights in terms], np.float64)


def _limit(count: float, variance: float) -> float:
    """On the mean error, by Bernstein's inequality."""
    spread = _TAIL / 3 + math.sqrt(_TAIL**2 / 9 + 2 * _TAIL * (variance + _ALLOWED * count))
    return _ALLOWED + spread / count if count else math.inf


@ieee_arithmetic()
def judge_bias(result: Array, exact: Exact) -> tuple[str | None, str | None]:
    """The fault if there is one, and else a note if a large bias could have gone unseen."""
    flat = result.reshape(-1)
    sums = sum((_sums(flat[part], exact, part) for part in chunks(flat.size)), np.zeros((3, 4)))
    for where, cells in _GROUPS.items():
        count, total, variance = sums[:, cells].sum(1)
        if count and abs(total / count) > (limit := _limit(count, variance)):
            bias = f"{total / count:+.3f} ULP{where}"
            return (
                f"its stochastic rounding has a bias of {bias}, and chance explains {limit:.3f}",
                None,
            )
    if _limit(sums[0].sum(), sums[2].sum()) > _TELLING:
        return None, f"too few results were rounded to show a bias of {_TELLING} ULP"
    return None, None
