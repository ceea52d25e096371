"""The error figures of a result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowp_kernels.formats import Array
from lowp_kernels.ops.exact import Exact, chunks
from lowp_kernels.support.fpenv import ieee_arithmetic


@dataclass(frozen=True)
class UlpError:
    max_ulp: float
    """The largest distance from the exact value, in the format's spacing there."""
    scaled_ulp: float
    """The same, in the spacing at the op's value on absolute inputs and weights."""
    misrounded: int
    """How many elements are not the correctly rounded result."""
    special_mismatches: int
    """How many are NaN or infinite where that is not due, or the reverse."""
    worst_index: tuple[int, ...] | None
    """Where `max_ulp` is reached. None if the result is empty."""


def _distances(got: Array, due: Array, exact: Exact, part: slice, spacing: Array) -> Array:
    """|got - exact value| in units of 2**spacing, where both are finite."""
    gap = np.ldexp(got - due, -spacing)
    # Two float64 values can differ by more than the largest one.
    huge = np.isinf(gap)
    gap[huge] = np.ldexp(got[huge] / 2 - due[huge] / 2, 1 - spacing[huge])
    offset = np.ldexp(exact.offset[part].astype(np.float64), exact.spacing[part] - spacing)
    distances: Array = np.abs(gap - offset)
    return distances


@ieee_arithmetic()
def measure_error(
    result: Array, exact: Exact, watch: Callable[[slice, Array, Array], None] | None = None
) -> UlpError:
    """`result` has the format and shape of `exact`.

    `watch` gets each run of flat indices, their errors in ULPs, and which are misrounded.
    """
    flat = result.reshape(-1)
    worst, max_ulp, scaled_ulp, misrounded, mismatches = 0, 0.0, 0.0, 0, 0
    for part in chunks(flat.size):
        got, due = flat[part].astype(np.float64), exact.rounded[part].astype(np.float64)
        equal = got == due
        both_nan = np.isnan(got) & np.isnan(due)
        right = equal & (np.signbit(got) == np.signbit(due)) if exact.signed_zeros else equal
        wrong = ~(right | both_nan)
        misrounded += int(np.count_nonzero(wrong))
        mismatched = ~(equal | both_nan | (np.isfinite(got) & np.isfinite(due)))
        mismatches += int(np.count_nonzero(mismatched))

        excused = both_nan | (equal & exact.overflowed[part])
        plain = scaled = _distances(got, due, exact, part, exact.spacing[part])
        if exact.scaled_spacing is not exact.spacing:
            scaled = _distances(got, due, exact, part, exact.scaled_spacing[part])
        for distances in (plain, scaled):
            distances[excused], distances[mismatched] = 0, np.inf
        if watch:
            watch(part, plain, wrong)
        scaled_ulp = max(scaled_ulp, float(scaled.max()))
        here = int(plain.argmax())
        if plain[here] > max_ulp:
            worst, max_ulp = part.start + here, float(plain[here])
    index = tuple(map(int, np.unravel_index(worst, exact.shape))) if flat.size else None
    return UlpError(max_ulp, scaled_ulp, misrounded, mismatches, index)
