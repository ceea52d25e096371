"""The error figures of a result."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks, exact_text
from lowp_kernels.numbers.arrays import as_bits, number_text
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.fpenv import ieee_arithmetic

ULP_TOLERANCE = 1e-6
"""Errors are good to six decimals, so less than this is no difference."""
FIGURES = ("max_ulp", "scaled_ulp", "misrounded", "special_mismatches")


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
        return self.is_misrounded, self.ulp, -self.position


def _distances(got: Array, due: Array, exact: Exact, places: Array, spacing: Array) -> Array:
    """|got - exact value| in units of 2**spacing, where both are finite."""
    gap = np.ldexp(got - due, -spacing)
    # Two float64 values can differ by more than the largest one.
    huge = np.isinf(gap)
    gap[huge] = np.ldexp(got[huge] / 2 - due[huge] / 2, 1 - spacing[huge])
    offset = np.ldexp(exact.offset[places].astype(np.float64), exact.spacing[places] - spacing)
    return np.abs(gap - offset)


def _differing(got: Array, due: Array) -> Array:
    """Where the bits differ, unless both are NaN."""
    differs = as_bits(got) != as_bits(due)
    if differs.any():
        differs &= ~(np.isnan(got) & np.isnan(due))
    return differs


def _measure_part(got: Array, exact: Exact, part: slice) -> tuple[Array, Array, Array, int]:
    """The plain and scaled errors, which elements are misrounded, and the special mismatches."""
    # Most elements are the rounded result, whose error the reference holds already.
    plain = scaled = np.abs(exact.offset[part]).astype(np.float64)
    if exact.overflowed[part].any():
        plain[exact.overflowed[part]] = 0
    outputs = [(plain, exact.spacing)]
    if exact.scaled_spacing is not exact.spacing:
        scaled = np.ldexp(plain, exact.spacing[part] - exact.scaled_spacing[part])
        outputs.append((scaled, exact.scaled_spacing))
    wrong = _differing(got, exact.rounded[part])
    if not wrong.any():
        return plain, scaled, wrong, 0
    others = np.flatnonzero(wrong)
    places = others + part.start
    got, due = got[others].astype(np.float64), exact.rounded[places].astype(np.float64)
    if not exact.signed_zeros:
        wrong[others] = got != due
    mismatched = ~(np.isfinite(got) & np.isfinite(due))
    for side in exact.neighbours or ():
        near = side[places].astype(np.float64)
        is_same = (got == near) & (
            np.signbit(got) == np.signbit(near) if exact.signed_zeros else True
        )
        wrong[others[is_same | (np.isnan(got) & np.isnan(near))]] = False
    for errors, spacing in outputs:
        distances = _distances(got, due, exact, places, spacing[places])
        distances[mismatched] = np.where(wrong[others[mismatched]], np.inf, 0)
        errors[others] = distances
    return plain, scaled, wrong, int(np.count_nonzero(mismatched & wrong[others]))


@ieee_arithmetic()
def measure_error(
    result: Array, exact: Exact, watch: Callable[[slice, Array, Array], None] | None = None
) -> tuple[UlpError, WorstElement | None]:
    """`result` has the format and shape of `exact`. An empty one has no worst element.

    `watch` gets each run of flat indices, their errors in ULPs, and which are misrounded.
    """
    flat = result.reshape(-1)
    farthest, max_ulp, scaled_ulp, misrounded, mismatches = 0, 0.0, 0.0, 0, 0
    worst, rank = 0, (False, -1.0)
    for part in chunks(flat.size):
        plain, scaled, wrong, mismatched = _measure_part(flat[part], exact, part)
        misrounded += int(np.count_nonzero(wrong))
        mismatches += mismatched
        if watch:
            watch(part, plain, wrong)
        here = int(plain.argmax())
        if plain[here] > max_ulp:
            farthest, max_ulp = part.start + here, float(plain[here])
        scaled_ulp = max_ulp if scaled is plain else max(scaled_ulp, float(scaled.max()))
        # A misrounded tie, or a zero of the wrong sign, is no farther off than a right result.
        if not wrong[here] and wrong.any():
            here = int(np.where(wrong, plain, -1).argmax())
        if (found := (bool(wrong[here]), float(plain[here]))) > rank:
            worst, rank = part.start + here, found
    if not flat.size:
        return UlpError(0.0, 0.0, 0, 0, None), None
    texts = exact_text(exact, worst), number_text(exact.rounded[worst]), number_text(flat[worst])
    index = tuple(map(int, np.unravel_index(farthest, exact.shape)))
    error = UlpError(max_ulp, scaled_ulp, misrounded, mismatches, index)
    return error, WorstElement(*rank, worst, *texts)


def extreme(choose: Callable[..., Any], errors: Collection[UlpError]) -> UlpError:
    """The `min` or the `max` of each figure."""
    figures = {name: choose(getattr(error, name) for error in errors) for name in FIGURES}
    return replace(choose(errors, key=lambda error: error.max_ulp), **figures)


def combined(errors: Collection[UlpError]) -> UlpError:
    """The figures of all the results of one call: the largest errors, and the counts added up."""
    counts: dict[str, Any] = {n: sum(getattr(error, n) for error in errors) for n in FIGURES[2:]}
    return replace(extreme(max, errors), **counts)


def broken_bounds(error: UlpError, bounds: Mapping[Any, float]) -> list[str]:
    """The figures that are above their bound."""
    return [name for name, bound in bounds.items() if getattr(error, name) > bound + ULP_TOLERANCE]
