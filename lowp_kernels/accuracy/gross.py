"""Tell a plainly wrong result from an honest one, given its exact value and no bound.

Error in ULPs cannot: where terms cancel, an honest float32 matmul is thousands of ULPs off. So an
element's *excess*, its error beyond one ULP, is held against the size of the values around it.
"""

from collections.abc import Callable

import numpy as np

from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.names import format_percent

_RMS_SHARE = 0.03
"""The RMS excess may be this share of the result's RMS. Steps in bfloat16 or TF32 stay below it."""
_RMS_EPSILONS = 8
"""Or it may be this many times the format's epsilon, which is 6% in bfloat16."""
_MOST_RMS_SHARE = 0.2
"""But no more than this. Zeros have an excess of over 25% in every format of 8 bits or more."""
_ELEMENT_SHARE = 0.5
"""One element's excess may be this share of its size, or of the RMS along any axis through it."""
_WRONG_INDICES = 0.25
"""The share of indices or counts that may differ, since rounding breaks near ties either way."""
_NOISE_FACTOR = 8
"""Rounding may cost this many times what one ULP in the inputs does, as in a long running sum."""
_CANCELLED = 16
"""A result has cancelled if one ULP in the inputs moves it by this many of its widest ULPs."""


def _rms(x: Array, axis: int | None = None) -> Array:
    return np.sqrt(np.mean(np.square(x), axis, keepdims=axis is not None))


def _size_fault(excess: Array, expected: Array, exact: Exact) -> str | None:
    """Word how the excess is too large for the result, if it is."""
    peak = np.abs(expected).max() or 1.0  # Dividing by it keeps the squares in range.
    excess, expected = excess / peak, expected / peak
    epsilon = 2.0 ** (1 - exact.format.precision)
    limit = min(max(_RMS_SHARE, _RMS_EPSILONS * epsilon), _MOST_RMS_SHARE)
    if (error := _rms(excess)) > limit * (size := _rms(expected)):
        if not np.isfinite(error / size):
            return "it is far larger than the exact result"
        return f"its RMS error is {format_percent(float(error / size))} of the exact result's RMS"
    around = np.maximum(np.abs(expected), size)
    for axis in range(expected.ndim):
        around = np.maximum(around, _rms(expected, axis))
    if count := np.count_nonzero(excess > _ELEMENT_SHARE * around):
        return f"{count:,} of {excess.size:,} elements are off by over half the size of their row"
    return None


@np.errstate(all="ignore")
def gross_fault(result: Array, exact: Exact, noise: Callable[[], float | None]) -> str | None:
    """Say what is plainly wrong with a result, or give None if nothing is.

    A whole result may have cancelled, as a sum of centred data does. So before one is failed,
    `noise` is asked how far it moves when the inputs move by a ULP. It gives None if unknown.
    """
    if not result.size:
        return None
    rounded = exact.rounded.reshape(exact.shape)
    if not exact.format._is_rounded:
        is_wrong = (share := float(np.mean(result != rounded))) > _WRONG_INDICES
        return f"{format_percent(share)} of its elements are wrong" if is_wrong else None
    got, expected = result.astype(np.float64), rounded.astype(np.float64)
    is_finite = np.isfinite(got) & np.isfinite(expected)
    is_same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    # Near the largest value, a small error decides whether a result overflows.
    is_huge = np.minimum(np.abs(got), np.abs(expected)) > exact.format.max_value / 2
    if count := np.count_nonzero(~(is_finite | is_same | (is_huge & (got * expected > 0)))):
        return f"{count:,} of {got.size:,} elements differ in being NaN or infinite"
    gaps, expected = (
        np.where(is_finite, np.abs(got - expected), 0),
        np.where(is_finite, expected, 0),
    )

    def fault_beyond(allowance: Array | float) -> str | None:
        return _size_fault(np.maximum(gaps - allowance, 0), expected, exact)

    ulp = np.ldexp(1.0, exact.spacing).reshape(exact.shape)
    if not (fault := fault_beyond(ulp)):
        return None
    if (moved_by := noise()) is None:
        allowance = np.ldexp(1.0, exact.scaled_spacing).reshape(exact.shape)
    elif moved_by > _CANCELLED * ulp[is_finite].max():
        allowance = ulp + _NOISE_FACTOR * moved_by
    else:
        return fault
    return fault if fault_beyond(allowance) else None
