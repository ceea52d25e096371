"""The kinds of generated input. Normal data hides most faults, so the other kinds aim at them.

Each takes `Draws`, and gives float64 values that the caller rounds to the input's format,
`d.source`. A row is the terms of one result. A change here changes stored results' fingerprints.
`d.term` is each element's place among its row's `d.terms`, and `d.result` is the result's format.
The first argument of a draw, as in `d.signs(1)`, only picks an independent stream of numbers.
Sizes and frequencies that have no stated reason are rough choices.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lowp_kernels.cases.draws import Draws
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.rounding import round_floats, spacing_at


def _top_exponent(fmt: Format) -> int:
    return int(np.frexp(fmt.max_value)[1]) - 1


def _ulp_at(values: Array, fmt: Format) -> Array:
    return np.ldexp(1.0, spacing_at(values, fmt))


def _binades(d: Draws, low: int, high: int) -> Array:
    """Draw values of either sign, with exponents from low to high."""
    # Significands stay under 1.75, which is that of float8's largest value, so none overflows.
    return d.signs(1) * np.ldexp(1 + d.uniform(2) * 0.74, d.integers(3, low, high))


def _mirrored(d: Draws, pairs: int, outer: Callable[[Draws], Array], middle: Array) -> Array:
    """Fill each row with `pairs` outer values, the middle ones, and the outer ones negated."""
    is_late = d.term >= d.terms - pairs
    values = outer(replace(d, term=np.where(is_late, d.term - (d.terms - pairs), d.term)))
    return np.where(is_late, -values, np.where(d.term < pairs, values, middle))


def _around(d: Draws, base: Callable[[Draws], Array], halves: Callable[[Draws], Array]) -> Array:
    """Draw rows whose sum is `base` plus `halves` half ULPs, or a hair above or below that.

    The three parts stand in the middle of a row of zeros. The hair is 2^-60 of the half ULPs, which
    a float64 sum loses, or else the input format's smallest value.
    """
    row = d.per_row()
    start = round_floats(base(row), d.result).astype(np.float64)
    step = halves(row) * np.copysign(_ulp_at(start, d.result), start) / 2
    side = row.integers(5, -1, 1)
    if d.terms == 1:
        return start + step + side * _ulp_at(start + step, d.source)
    hair = side * np.maximum(np.ldexp(np.abs(step), -60), 2.0**d.source._lowest_exponent)
    position = d.term - max(d.terms - 3, 0) // 2
    return np.select([position == 0, position == 1, position == 2], [start, step, hair], 0.0)


def normal(d: Draws) -> Array:
    """Draw values with mean 0 and standard deviation 1."""
    return d.normal(0)


def one_sign(d: Draws) -> Array:
    """Draw positive values, a long run of which stalls a narrow accumulator."""
    return np.abs(d.normal(0))


def constant(d: Draws) -> Array:
    """Give 0.7 throughout, or 1 in the second input, so that rounding errors all point one way."""
    return np.full(d.term.shape, (0.7, 1.0)[d.variant])


def cancelling(d: Draws) -> Array:
    """Draw a positive half, and then repeat it negated, so that the sum is zero."""
    if d.terms == 1:
        return normal(d)
    return _mirrored(d, d.terms // 2, lambda e: 4 * one_sign(e), np.zeros(1))


def remainder(d: Draws) -> Array:
    """Draw huge values that cancel, around tiny ones that do not, as in 2^100, 1, -2^100."""
    huge = min(100, _top_exponent(d.source) - 1)
    tiny = max(min(0, _top_exponent(d.source) - 100), d.source.min_exponent + 2)
    small = np.ldexp(d.normal(0), tiny)
    return _mirrored(d, d.terms // 3, lambda e: np.abs(_binades(e, huge, huge)), small)


def offset(d: Draws) -> Array:
    """Draw values with a mean of 100, and a spread of a few ULPs."""
    return 100 + np.ldexp(d.normal(0), 8 - min(d.source.precision, 24))


def wide(d: Draws) -> Array:
    """Draw from every binade alike, but for the top few, where a row's sum would overflow."""
    # A sum of n terms of random sign grows as the root of n, which takes half of n's bits.
    headroom = min((d.terms - 1).bit_length() // 2 + (d.terms > 1), _top_exponent(d.source))
    return _binades(d, d.source._lowest_exponent, _top_exponent(d.source) - headroom)


def subnormal(d: Draws) -> Array:
    """Draw values below the smallest normal value of the input's or the result's format."""
    return d.signs(1) * np.ldexp(d.uniform(0), max(d.source.min_exponent, d.result.min_exponent))


def midpoints(d: Draws) -> Array:
    """Draw inputs whose result is halfway between two values of its format, or next to that."""
    low = max(d.source._lowest_exponent, d.result._lowest_exponent)
    high = min(_top_exponent(d.source), _top_exponent(d.result))
    if d.terms > 1:  # Half a ULP is then a term of its own, so it must not underflow.
        low = min(low + d.result.precision + 2, high - 1)
    return _around(d, lambda e: _binades(e, low, high - 1), lambda e: e.signs(4))


def overflow(d: Draws) -> Array:
    """Draw inputs whose result is around the largest value, and whose partial sums pass it."""
    largest = min(d.source.max_value, d.result.max_value)
    edge = _around(d, lambda e: e.signs(1) * largest, lambda e: e.integers(4, -2, 3))
    edge = np.clip(edge, -d.source.max_value, d.source.max_value)
    return _mirrored(d, max(d.terms - 3, 0) // 2, lambda e: np.full(1, largest), edge)


def special(d: Draws) -> Array:
    """Draw normal data with about one NaN, infinity or -0 to a row, so that some rows have none."""
    chosen = d.integers(1, 0, 4 * max(d.terms, 8))
    values = np.array([np.nan, np.inf, -np.inf, -0.0])[np.minimum(chosen, 3)]
    return np.where(chosen < 4, values, d.normal(0))


def sparse(d: Draws) -> Array:
    """Draw normal data of which 31 in 32 are zero."""
    return np.where(d.integers(1, 0, 31) == 0, d.normal(0), 0.0)


def checker(d: Draws) -> Array:
    """Alternate 0 and 255 along every axis. For this kind, `term` is the sum of the indices."""
    return 255.0 * ((d.term + d.variant) % 2)


def dominant(d: Draws) -> Array:
    """Draw normal data, and in each row one value of 6 to 40, beside which the others are lost."""
    is_chosen = d.term == d.per_row().integers(1, 0, d.terms - 1)
    return np.where(is_chosen, 6 + 34 * d.per_row().uniform(2), d.normal(0))


def outliers(d: Draws) -> Array:
    """Draw normal data, with about one channel in 128 a hundred times as large in every row."""
    is_chosen = replace(d, row=np.zeros_like(d.row)).integers(1, 0, 127) == 0
    return np.where(is_chosen, 100 * (1 + d.normal(0) / 4), d.normal(0))


def masked(d: Draws) -> Array:
    """Draw normal data that turns to minus infinity somewhere after each row's first value."""
    last = d.per_row().integers(1, 0, d.terms - 1)
    return np.where(d.term > last, -np.inf, d.normal(0))


_COMMON = (
    *(normal, one_sign, constant, cancelling, remainder, offset, wide),
    *(subnormal, midpoints, overflow, special, sparse, checker),
)
KINDS: dict[str, Callable[[Draws], Array]] = {
    kind.__name__: kind for kind in (*_COMMON, dominant, outliers, masked)
}
COMMON_KINDS = tuple(kind.__name__ for kind in _COMMON)
"""The kinds that every op's catalogue has. The others are for layers."""
