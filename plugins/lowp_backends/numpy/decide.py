"""A layer's three ways to a rounded result: float64, then MPFR, then an exact comparison."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gmpy2
import numpy as np

from lowp_backends.numpy.encode import BLOCK, Array, add_with_error, encode, rounding_context
from lowp_kernels.plugin import Format

LAYER_FORMATS = ("bfloat16", "float16", "float32")
ROUNDING = 2.0**-52
"""Twice what one rounding in float64 can cost, relatively."""
LIBRARY = 2.0**-47
"""32 times the relative error of a sound exp or log in float64."""
_DIGITS, _HAIR = 704, gmpy2.mpq(1, 1 << 350)
"""With so many digits, no formula here errs by a hair."""

Settle = Callable[[int, list[int]], Iterable[float]]
"""The rounded results of a row, at some of its columns."""


def as_rows(x: Array, axes: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """A row for each result of a reduction, and the shape of those results."""
    moved, kept = np.moveaxis(x, axes, range(-len(axes), 0)), x.ndim - len(axes)
    shape = moved.shape[:kept]
    return moved.reshape(math.prod(shape), math.prod(moved.shape[kept:])), shape


def wide_rows(*operands: Array) -> Iterator[tuple[Any, ...]]:
    """A slice of the rows, and then those rows of each operand in float64."""
    count, width = operands[0].shape
    for start in range(0, count, step := max(1, BLOCK // max(width, 1))):
        part = slice(start, start + step)
        yield part, *(x[part].astype(np.float64, order="C") for x in operands)


def row_sums(terms: Array) -> tuple[Array, float]:
    """As a column, with a bound on their error relative to the sum of the magnitudes."""
    count, width = terms.shape
    side = int(width**0.5) + 1
    square = np.zeros((count, side * side))
    square[:, :width] = terms
    return square.reshape(count, side, side).sum(axis=2).sum(axis=1, keepdims=True), side * ROUNDING


def _odd_sum(a: Array | float, b: Array) -> Array:
    """Rounded to odd, so that however small b is, it decides a tie that a is on."""
    total, lost = add_with_error(np.asarray(a), b)
    bits = (total + 0.0).view(np.int64) - (np.sign(total) * lost < 0) | (np.abs(lost) > 0)
    return bits.view(np.float64)


def enclosed(
    value: Array, margin: Array, fmt: Format, base: Array | float | None = None
) -> tuple[Array, Array]:
    """Round base + value, which is within `margin` of the truth. Also says where that is open.

    An infinity or a NaN is taken as it is.
    """
    margin = np.where(np.isfinite(value) & (margin != 0), margin + np.abs(value) * ROUNDING, 0)
    ends = value - margin + 0.0, value + margin + 0.0
    low, high = (encode(x if base is None else _odd_sum(base, x), fmt) for x in ends)
    word = f"u{low.itemsize}"
    return low, (low.view(word) != high.view(word)) | np.isnan(margin)


def with_open_settled(found: tuple[Array, Array], settle: Settle, fmt: Format) -> Array:
    rounded, is_open = found
    for row in np.flatnonzero(is_open.any(axis=1)).tolist():
        columns = np.flatnonzero(is_open[row]).tolist()
        with gmpy2.context(precision=_DIGITS):
            rounded[row, columns] = encode(np.array(list(settle(row, columns))), fmt)
    return rounded


def round_precise(value: Any, fmt: Format, compare: Callable[[Any], int]) -> float:
    """`compare` takes a rational beside the value, and gives the sign of the truth less that."""
    # As a rational, a value such as e^-1e9 would fill the memory.
    centre = gmpy2.mpq(value if abs(value) > _HAIR**2 else 0)
    context = rounding_context(fmt)

    def rounded(x: Any) -> float:
        return float(gmpy2.mpfr(x, 0, context))

    low, high = rounded(centre - _HAIR), rounded(centre + _HAIR)
    if low.hex() == high.hex():
        return low
    middle = (gmpy2.mpq(low) + gmpy2.mpq(high)) / 2
    return (rounded(middle), high, low)[compare(middle)]


def sign_of_series(factors: Iterable[Any], exponents: Iterable[Any]) -> int:
    """The sign of the sum of factor * e^exponent, for rationals.

    Powers of e are independent over the rationals, so it is zero only if each one's factors cancel.
    """
    series: dict[Any, Any] = {}
    for factor, exponent in zip(factors, exponents, strict=True):
        series[exponent] = series.get(exponent, 0) + factor
    series = {exponent: factor for exponent, factor in series.items() if factor}
    top, digits = max(series, default=0), 64
    while series:
        with gmpy2.context(precision=(digits := 3 * digits)):
            total = gmpy2.fsum([x * gmpy2.exp(exponent - top) for exponent, x in series.items()])
            if abs(total) * 2 ** (digits - 4) > sum(map(abs, series.values())):
                return gmpy2.sign(total)
    return 0
