"""The truth of one result: its exact values, and the unit of rounding noise at each.

A unit is the standard deviation of the error that rounding alone would cause: one rounding of the
result, the rounding of the inputs (accuracy/noise.py), and float32 arithmetic between the two.
An error that is counted in units is a *score*.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lowp_kernels.accuracy.compute import FLOAT32, Compute, squared_ulp
from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.accuracy.noise import Spread
from lowp_kernels.numbers.bfloat16 import widened
from lowp_kernels.numbers.formats import Array, Format

SAMPLE = 4096
"""Medians and quantiles are taken over this many elements."""
_CHUNK = 1 << 14
_EXPONENT_BITS = 0x7FF << 52
_SMALLEST_MASK = 9000
"""A *mask* is a huge value that hides a term from a softmax. This admits -10,000, rounded."""
_MASK_GAP = 32
"""A magnitude is a mask if it is at least `_SMALLEST_MASK`, and this many times all the others."""
_NARROW_FLOOR = 2.0**-20
"""In a 16-bit result, this share of its typical size is no error: 16 roundings in float32."""
_MEDIAN_DEVIATION = 0.6745
"""The median magnitude of a normal number, in standard deviations."""


@dataclass
class Truth:
    """What a reference says of one result."""

    name: str
    format: Format | None
    """None for *codes*: indices, counts and quantized values, which must be equal and not near."""
    exact: Array
    """In float64. For a large result of 16 bits, it may have been rounded to float32 since."""
    spread: Spread
    """How far each exact value moves, as the inputs move within their own rounding."""
    eager: Array
    """A result that is known to be acceptable: the reference's own, in the kernel's formats."""
    is_gradient: bool = False
    can_jump: bool = False
    """Whether the reference has a discontinuity, such as the gradient of a ReLU."""
    compute: Compute | None = None
    """The narrowest format that the kernel may compute in, if the user declared one."""
    is_float32: bool = False
    """Whether neither the result, an input nor `compute` is narrower than float32."""
    left_out: int = 0
    """How many elements the user left out with `where`. Floats are NaN there, on every side."""

    def at(self, places: Array) -> Self:
        """Give the truth of the elements at these flat indices alone."""
        spread = replace(self.spread, deviation=self.spread.deviation.reshape(-1)[places])
        exact, eager = (x.reshape(-1)[places] for x in (self.exact, self.eager))
        return replace(self, exact=exact, eager=eager, spread=spread)


def sample_places(size: int) -> Array:
    """Pick up to `SAMPLE` flat indices, always the same."""
    return (
        np.arange(size) if size <= SAMPLE else np.random.default_rng(0).integers(size, size=SAMPLE)
    )


def finite_sample(x: Array) -> Array:
    sample = x.reshape(-1)[sample_places(x.size)]
    return sample[np.isfinite(sample)]


def sample_table(shape: tuple[int, ...], including: int = 0) -> Array:
    """Pick the flat indices of some rows and columns, among them those of the index `including`."""
    width = shape[-1] if shape else 1
    height, side = math.prod(shape) // width, math.isqrt(SAMPLE)

    def some(count: int, wanted: int, needed: int) -> Array:
        chosen = np.random.default_rng(0).choice(count, min(count, wanted), replace=False)
        return np.union1d(chosen, [needed])

    rows = some(height, max(side, SAMPLE // width), including // width)
    return rows[:, None] * width + some(width, max(side, SAMPLE // height), including % width)


def typical_size(x: Array) -> float:
    """Give the ninth decile of the magnitudes, leaving out those of a mask such as -1e9."""
    sizes = np.sort(np.minimum(np.abs(finite_sample(x).astype(np.float64)), FLOAT32.max_value))
    while sizes.size:
        size = float(sizes[math.ceil(0.9 * (sizes.size - 1))])
        smaller = sizes[sizes < 0.98 * size]  # Values within 2% count as the same mask.
        if size < _SMALLEST_MASK or not smaller.size or smaller[-1] * _MASK_GAP > size:
            return size
        sizes = smaller
    return 0.0


def _missing_variance(truth: Truth) -> tuple[float, float]:
    """Estimate what the runs that are still missing would add to each element's variance.

    A large result is judged after one run, in which an element may hardly have moved by chance. Its
    neighbours stand in. The answer is (a, b), for a variance of a + b × exact², on the low side.
    """
    share, places = truth.spread.share_of_runs, sample_places(truth.exact.size)
    sides = truth.exact, truth.spread.deviation
    sizes, moves = (np.abs(x.reshape(-1)[places].astype(np.float64)) for x in sides)
    is_usable = np.isfinite(sizes) & (sizes > 0)
    if not 0 < share < 1 or np.count_nonzero(is_usable) < SAMPLE // 8:
        return 0, 0
    order = np.flatnonzero(is_usable)[np.argsort(sizes[is_usable])]
    groups = np.array_split(order, 16)  # From the smallest elements to the largest.
    # Only after a single run is the median of the moves well below their deviation.
    scale = math.sqrt((1 - share) / share) / (_MEDIAN_DEVIATION if truth.spread.runs == 1 else 1)
    absolute = [scale * float(np.median(moves[group])) for group in groups]
    relative = [scale * float(np.median(moves[group] / sizes[group])) for group in groups]
    # Where terms cancel, the smallest elements move about as far as much larger ones do.
    do_terms_cancel = absolute[0] > 0.6 * absolute[3]
    return (min(absolute) ** 2 if do_terms_cancel else 0), min(relative) ** 2


class Units:
    """The units of a result of floats, as its noise stands when this is made."""

    def __init__(self, truth: Truth) -> None:
        fmt, compute = truth.format, truth.compute
        assert fmt
        self._exact, self._deviation = truth.exact.reshape(-1), truth.spread.deviation.reshape(-1)
        self._allowed_gain = compute.gain if compute else 0
        # The variance of rounding a value in [1, 2). An error uniform over a ULP has ULP² / 12.
        self._rounding = squared_ulp(min(fmt.precision, (compute or fmt).precision)) / 12
        # A result that cancels inside one op, as gelu's tail does, keeps float32's absolute error.
        is_narrow = fmt.precision < FLOAT32.precision
        share = _NARROW_FLOOR if is_narrow else math.sqrt(squared_ulp(fmt.precision)) / 2
        self._floor = (typical_size(truth.exact) * share) ** 2
        self._floor += 4.0**FLOAT32.min_exponent  # Many devices flush subnormals.
        # Among subnormals, the ULP shrinks no further.
        self._floor += 4.0**fmt.min_exponent * squared_ulp(fmt.precision) / 12
        self._missing = _missing_variance(truth)
        self._least_variance = 0.0
        if truth.is_gradient:
            # A backward pass by another formula, as FlashAttention's is, cancels in other places.
            variances = finite_sample(self._variance(sample_places(self._exact.size)))
            self._least_variance = float(np.median(variances)) if variances.size else 0

    def _variance(self, places: slice | Array) -> Array:
        variance = np.square(widened(self._deviation[places]), dtype=np.float64)
        if any(self._missing):
            absolute, relative = self._missing
            missing = np.square(self._exact[places], dtype=np.float64)
            missing *= relative
            missing += absolute
            missing *= variance > 0  # What did not move at all depends on no input.
            variance += missing
        return np.maximum(variance, self._least_variance) if self._least_variance else variance

    def at(self, places: slice | Array) -> Array:
        """Give the units at these flat indices, each with the sign of its exact value."""
        exact = self._exact[places].astype(np.float64, copy=False)
        # Keeping only the exponent of a float64 gives the power of two that starts its binade.
        unit = (exact.view(np.int64) & _EXPONENT_BITS).view(np.float64)
        unit *= unit
        unit *= self._rounding
        unit += self._variance(places)
        unit += self._floor
        return np.copysign(np.sqrt(unit, out=unit), exact, out=unit)

    def excused_gain(self, values: Array, places: Array) -> float:
        """Fit a gain to the values at these flat indices, within what `compute` allows."""
        if not self._allowed_gain:
            return 0
        exact, unit = self._exact[places], self.at(places)
        sizes, scores = exact / unit, (values.astype(np.float64) - exact) / unit
        sizes, scores = (x[np.isfinite(scores)] for x in (sizes, scores))
        gain = float(sizes @ scores / (sizes @ sizes)) if sizes.any() else 0
        return min(max(gain, -self._allowed_gain), self._allowed_gain)

    def scores(self, *outputs: Array) -> list[Array]:
        """Give each output's scores, positive toward larger magnitudes. NaN where not finite."""
        flats, places = [x.reshape(-1) for x in outputs], sample_places(self._exact.size)
        gains = [self.excused_gain(flat[places], places) for flat in flats]
        scores = [np.empty(self._exact.size, np.float32) for _ in outputs]
        for part in chunks(self._exact.size, _CHUNK):
            exact = self._exact[part]
            reciprocal = 1 / self.at(part).astype(exact.dtype, copy=False)
            for flat, gain, flat_scores in zip(flats, gains, scores, strict=True):
                error = widened(flat[part]) - (exact * (1 + gain) if gain else exact)
                np.multiply(error, reciprocal, out=flat_scores[part])
        return [x.reshape(output.shape) for x, output in zip(scores, outputs, strict=True)]
