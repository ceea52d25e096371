"""The truth of one result: its exact values, and the unit of rounding noise at each.

A unit is the standard deviation of the error that rounding alone would cause: one rounding of the
result, the rounding of the inputs (accuracy/noise.py), and a float32 accumulator.
"""

import math
from dataclasses import dataclass

import numpy as np

from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.numbers.formats import Array, Format, format_of

SAMPLE = 4096
"""Medians and quantiles are taken over this many elements."""
_CHUNK = 1 << 13
_EXPONENT_BITS = 0x7FF << 52
_ACCUMULATOR = format_of("float32")
_LONGEST_SUM = 1 << 16
"""An honest kernel may add this many terms one after another in the accumulator."""
_NARROWEST = format_of("bfloat16")
"""No kernel computes in a narrower format, even on narrower inputs."""
MEAN_SPACING = 0.75
"""Roughly the RMS of ULP(x) / x over a binade, as a share of its largest value 2^(1-precision)."""
_SMALLEST_MASK = 9000
"""A *mask* is a huge value that hides a term from a softmax. This admits -10,000, rounded."""
_MASK_GAP = 32
"""A magnitude is a mask if it is at least `_SMALLEST_MASK`, and this many times all the others."""


@dataclass
class Truth:
    """What a reference says of one result."""

    name: str
    format: Format | None
    """None for indices and counts, which are not rounded."""
    exact: Array
    variance: Array
    """The variance of each exact value, as the inputs move within their own rounding."""
    eager: Array
    """A result that is known to be acceptable: the reference's own, in the kernel's formats."""
    terms: int
    """The number of terms in the reference's longest sum."""
    operand_size: float | None
    """The typical magnitude of the largest operand. Without it, no result that is lost in rounding
    noise passes, as nothing shows that it is too small to matter."""
    is_gradient: bool


def _roundings(precision: int, terms: int) -> float:
    """Give the error variance of a float32 sum, rounded to `precision`, over that rounding's own.

    Partial sums that grow evenly have a mean square of a third of the total's, hence the 3.
    """
    return 1 + min(terms, _LONGEST_SUM) / 3 * 4.0 ** (precision - _ACCUMULATOR.precision)


def input_width(fmt: Format, terms: int, ulps: float) -> float:
    """Give the relative width of the range in which an input is moved to imitate its rounding.

    The range is `ulps` ULPs wide, and is enlarged to cover the roundings of a sum of `terms` terms.
    """
    precision = max(fmt.precision, _NARROWEST.precision)
    return ulps * MEAN_SPACING * 2.0 ** (1 - precision) * math.sqrt(_roundings(precision, terms))


def finite_sample(x: Array) -> Array:
    flat = x.reshape(-1)
    if flat.size > SAMPLE:
        flat = flat[np.random.default_rng(0).integers(flat.size, size=SAMPLE)]
    return flat[np.isfinite(flat)]


def typical_size(x: Array) -> float:
    """Give the ninth decile of the magnitudes, leaving out those of a mask such as -1e9."""
    sizes = np.minimum(np.abs(finite_sample(x).astype(np.float64)), _ACCUMULATOR.max_value)
    while sizes.size:
        size = float(np.quantile(sizes, 0.9, method="higher"))
        smaller = sizes[sizes < 0.98 * size]  # Values within 2% count as the same mask.
        if size < _SMALLEST_MASK or not smaller.size or smaller.max() * _MASK_GAP > size:
            return size
        sizes = smaller
    return 0.0


def errors_in_units(truth: Truth, *outputs: Array) -> list[Array]:
    """Give each output's errors in units, signed toward larger magnitudes. NaN where not finite."""
    fmt = truth.format
    assert fmt
    # The variance of rounding a value in [1, 2): an error that is uniform over a ULP has ULP² / 12.
    rounding = 4.0 ** (1 - fmt.precision) / 12 * _roundings(fmt.precision, truth.terms)
    # A result that cancels inside one op, as gelu's tail does, keeps float32's absolute error.
    floor = (typical_size(truth.exact) * 2.0**-_ACCUMULATOR.precision) ** 2
    floor *= _roundings(_ACCUMULATOR.precision, truth.terms)
    floor += 4.0**_ACCUMULATOR.min_exponent  # Many devices flush subnormals.
    floor += 4.0**fmt.min_exponent * rounding  # Among subnormals, the ULP shrinks no further.
    # A backward pass by another formula, as FlashAttention's is, cancels in other places.
    least_variance = np.median(finite_sample(truth.variance)) if truth.is_gradient else 0
    exact, variance = truth.exact.reshape(-1), truth.variance.reshape(-1)
    scores = [np.empty(exact.size, np.float32) for _ in outputs]
    for part in chunks(exact.size, _CHUNK):
        # Keeping only the exponent of a float64 gives the power of two that starts its binade.
        unit = (exact[part].view(np.int64) & _EXPONENT_BITS).view(np.float64)
        unit *= unit
        unit *= rounding
        unit += np.maximum(variance[part], least_variance) if least_variance else variance[part]
        unit += floor
        np.copysign(np.sqrt(unit, out=unit), exact[part], out=unit)
        for output, flat_scores in zip(outputs, scores, strict=True):
            error = output.reshape(-1)[part].astype(np.float64)
            error -= exact[part]
            flat_scores[part] = np.divide(error, unit, out=error)
    return [flat_scores.reshape(truth.exact.shape) for flat_scores in scores]
