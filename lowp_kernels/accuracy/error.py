"""A result's error in ULPs, measured element by element against its exact value.

An `Exact` holds each true value as `rounded + offset * 2**spacing`, where 2**spacing is one ULP.
*Scaled* ULPs use a unit that is wider where terms cancel. A *special mismatch* is a misrounded
element where either side is NaN or infinite, and its error is infinite.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks, exact_text
from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.numbers.arrays import as_bits, number_text
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.fpenv import ieee_arithmetic

Watcher = Callable[[slice, Array, Array], None]
"""Gets each chunk of flat indices, their errors in ULPs, and which of them are misrounded."""


@dataclass(frozen=True)
class WorstElement:
    """The misrounded element that is farthest off, or the farthest of all if none is misrounded."""

    is_misrounded: bool
    ulp: float
    position: int
    """In row-major order."""
    exact: str
    rounded: str
    got: str

    @property
    def rank(self) -> tuple[bool, float, int]:
        """A key that is largest for the worst element, and among equals for the earliest."""
        return self.is_misrounded, self.ulp, -self.position


def _distances(got: Array, rounded: Array, exact: Exact, places: Array, spacing: Array) -> Array:
    """Compute |got - exact value| in units of 2**spacing, where both are finite."""
    gap = np.ldexp(got - rounded, -spacing)
    # Two float64 values can differ by more than the largest one.
    is_huge = np.isinf(gap)
    gap[is_huge] = np.ldexp(got[is_huge] / 2 - rounded[is_huge] / 2, 1 - spacing[is_huge])
    offset = np.ldexp(exact.offset[places].astype(np.float64), exact.spacing[places] - spacing)
    return np.abs(gap - offset)


def _bits_differ(got: Array, rounded: Array) -> Array:
    """Mark where the bits differ, unless both values are NaN."""
    differs = as_bits(got) != as_bits(rounded)
    if differs.any():
        differs &= ~(np.isnan(got) & np.isnan(rounded))
    return differs


def _measure_chunk(got: Array, exact: Exact, part: slice) -> tuple[Array, Array, Array, int]:
    """Give the ULPs, the scaled ULPs, where it is misrounded, and its special mismatches."""
    # Most elements are the rounded result, whose error `exact` holds already.
    ulps = scaled_ulps = np.abs(exact.offset[part]).astype(np.float64)
    if exact.overflowed[part].any():  # Beyond the format's range, a right result has no error.
        ulps[exact.overflowed[part]] = 0
    errors_and_spacings = [(ulps, exact.spacing)]
    if exact.scaled_spacing is not exact.spacing:
        scaled_ulps = np.ldexp(ulps, exact.spacing[part] - exact.scaled_spacing[part])
        errors_and_spacings.append((scaled_ulps, exact.scaled_spacing))
    is_wrong = _bits_differ(got, exact.rounded[part])
    if not is_wrong.any():
        return ulps, scaled_ulps, is_wrong, 0

    others = np.flatnonzero(is_wrong)
    places = others + part.start
    got, rounded = got[others].astype(np.float64), exact.rounded[places].astype(np.float64)
    if not exact.signed_zeros:
        is_wrong[others] = got != rounded
    for side in exact.neighbours or ():  # Stochastic rounding may give either neighbour.
        neighbour = side[places].astype(np.float64)
        is_same = got == neighbour
        if exact.signed_zeros:
            is_same &= np.signbit(got) == np.signbit(neighbour)
        is_wrong[others[is_same | (np.isnan(got) & np.isnan(neighbour))]] = False
    is_special = ~(np.isfinite(got) & np.isfinite(rounded))
    for errors, spacing in errors_and_spacings:
        distances = _distances(got, rounded, exact, places, spacing[places])
        distances[is_special] = np.where(is_wrong[others[is_special]], np.inf, 0)
        errors[others] = distances
    mismatches = int(np.count_nonzero(is_special & is_wrong[others]))
    return ulps, scaled_ulps, is_wrong, mismatches


@ieee_arithmetic()
def measure_error(
    result: Array, exact: Exact, watch: Watcher | None = None
) -> tuple[ErrorFigures, WorstElement | None]:
    """Find the error figures, and the worst element unless the result is empty.

    `result` has the format and shape of `exact`. `with_statistics` adds the RMS and the bias.
    """
    flat = result.reshape(-1)
    if not flat.size:
        return ErrorFigures(0.0, 0.0, 0, 0), None
    max_ulp = scaled_ulp = 0.0
    farthest = misrounded = mismatches = worst = 0
    worst_rank = False, -1.0
    for part in chunks(flat.size):
        ulps, scaled_ulps, is_wrong, special = _measure_chunk(flat[part], exact, part)
        misrounded += int(np.count_nonzero(is_wrong))
        mismatches += special
        if watch:
            watch(part, ulps, is_wrong)
        here = int(ulps.argmax())
        if ulps[here] > max_ulp:
            farthest, max_ulp = part.start + here, float(ulps[here])
        scaled_ulp = max_ulp if scaled_ulps is ulps else max(scaled_ulp, float(scaled_ulps.max()))
        # A misrounded tie, or a zero of the wrong sign, is no farther off than a right result.
        if not is_wrong[here] and is_wrong.any():
            here = int(np.where(is_wrong, ulps, -1).argmax())
        if (rank := (bool(is_wrong[here]), float(ulps[here]))) > worst_rank:
            worst, worst_rank = part.start + here, rank
    texts = exact_text(exact, worst), number_text(exact.rounded[worst]), number_text(flat[worst])
    index = tuple(map(int, np.unravel_index(farthest, exact.shape)))
    error = ErrorFigures(max_ulp, scaled_ulp, misrounded, mismatches, index)
    return error, WorstElement(*worst_rank, worst, *texts)
