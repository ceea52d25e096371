"""The kinds of input. Random normal data hides most faults, so the others aim at them.

Each gives float64 values, which are then rounded to the input's format. A change here changes
the fingerprint of stored results.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lowp_kernels.cases.draws import Draws
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.rounding import round_floats, spacing_at


def _top(fmt: Format) -> int:
    """The exponent of the format's largest binade."""
    return int(np.frexp(fmt.max_value)[1]) - 1


def _spacing(values: Array, fmt: Format) -> Array:
    return np.ldexp(1.0, spacing_at(values, fmt))


def _binades(d: Draws, low: int, high: int) -> Array:
    return d.signs(1) * np.ldexp(1 + d.uniform(2) * 0.74, d.integers(3, low, high))


def _mirrored(d: Draws, pairs: int, outer: Callable[[Draws], Array], middle: Array) -> Array:
    """`pairs` outer values, then the middle ones, then the outer ones negated."""
    late = d.term >= d.terms - pairs
    values = outer(d.at(np.where(late, d.term - (d.terms - pairs), d.term)))
    return np.where(late, -values, np.where(d.term < pairs, values, middle))


def _around(d: Draws, base: Callable[[Draws], Array], halves: Callable[[Draws], Array]) -> Array:
    """Inputs whose sum is `base` plus some half spacings, or slightly above or below that."""
    first = d.at(np.zeros_like(d.term))
    start = round_floats(base(first), d.result).astype(np.float64)
    step = halves(first) * np.copysign(_spacing(start, d.result), start) / 2
    side = first.integers(5, -1, 1)
    if d.terms == 1:
        return start + step + side * _spacing(start + step, d.source)
    hair = side * np.maximum(np.ldexp(np.abs(step), -60), 2.0**d.source._lowest_exponent)
    position = d.term - max(d.terms - 3, 0) // 2
    return np.select([position == 0, position == 1, position == 2], [start, step, hair], 0.0)


def normal(d: Draws) -> Array:
    """Mean 0 and standard deviation 1."""
    return d.normal(0)


def one_sign(d: Draws) -> Array:
    """A long run of positive values, which stalls a narrow accumulator."""
    return np.abs(d.normal(0))


def constant(d: Draws) -> Array:
    """0.7 throughout, and 1 in the second input. Rounding errors all point one way."""
    return np.full(d.term.shape, (0.7, 1.0)[d.variant])


def cancelling(d: Draws) -> Array:
    """A positive half, then the same values negated. The sum is zero."""
    if d.terms == 1:
        return normal(d)
    return _mirrored(d, d.terms // 2, lambda e: 4 * one_sign(e), np.zeros(1))


def remainder(d: Draws) -> Array:
    """Huge values that cancel, around tiny ones that do not, as in 2^100, 1, -2^100."""
    huge, tiny = min(100, _top(d.source) - 1), max(0, 100 - _top(d.source))
    small = np.ldexp(d.normal(0), max(-tiny, d.source.min_exponent + 2))
    return _mirrored(d, d.terms // 3, lambda e: np.abs(_binades(e, huge, huge)), small)


def offset(d: Draws) -> Array:
    """A mean of 100, with a spread of a few spacings."""
    return 100 + np.ldexp(d.normal(0), 8 - min(d.source.precision, 24))


def wide(d: Draws) -> Array:
    """Every binade alike, but for the top few where many terms would overflow together."""
    headroom = min((d.terms - 1).bit_length() // 2 + (d.terms > 1), _top(d.source))
    return _binades(d, d.source._lowest_exponent, _top(d.source) - headroom)


def subnormal(d: Draws) -> Array:
    """Below the smallest normal value of the input's or the result's format."""
    return d.signs(1) * np.ldexp(d.uniform(0), max(d.source.min_exponent, d.result.min_exponent))


def midpoints(d: Draws) -> Array:
    """Results halfway between two values of the format, and their neighbours."""
    low = max(d.source._lowest_exponent, d.result._lowest_exponent)
    high = min(_top(d.source), _top(d.result))
    if d.terms > 1:
        low = min(low + d.result.precision + 2, high - 1)
    return _around(d, lambda e: _binades(e, low, high - 1), lambda e: e.signs(4))


def overflow(d: Draws) -> Array:
    """Results around the largest value, from partial sums that pass it."""
    largest = min(d.source.max_value, d.result.max_value)
    edge = _around(d, lambda e: e.signs(1) * largest, lambda e: e.integers(4, -2, 3))
    edge = np.clip(edge, -d.source.max_value, d.source.max_value)
    return _mirrored(d, max(d.terms - 3, 0) // 2, lambda e: np.full(1, largest), edge)


def special(d: Draws) -> Array:
    """Normal data with NaN, infinities and negative zeros, which spare some results."""
    chosen = d.integers(1, 0, 4 * max(d.terms, 8))
    values = np.array([np.nan, np.inf, -np.inf, -0.0])[np.minimum(chosen, 3)]
    return np.where(chosen < 4, values, d.normal(0))


def sparse(d: Draws) -> Array:
    """Normal data of which 31 in 32 are zero."""
    return np.where(d.integers(1, 0, 31) == 0, d.normal(0), 0.0)


def checker(d: Draws) -> Array:
    """0 and 255 in turn along every axis. The caller passes the sum of the indices as `term`."""
    return 255.0 * ((d.term + d.variant) % 2)


def dominant(d: Draws) -> Array:
    """Normal data, and in each row one value of 6 to 40, beside which the others are lost."""
    first = d.at(np.zeros_like(d.term))
    is_chosen = d.term == first.integers(1, 0, d.terms - 1)
    return np.where(is_chosen, 6 + 34 * first.uniform(2), d.normal(0))


def outliers(d: Draws) -> Array:
    """Normal data, with about one channel in 128 a hundred times as large in every row."""
    is_chosen = replace(d, row=np.zeros_like(d.row)).integers(1, 0, 127) == 0
    return np.where(is_chosen, 100 * (1 + d.normal(0) / 4), d.normal(0))


def masked(d: Draws) -> Array:
    """Normal data, and from some place on in each row minus infinity. The first value is spared."""
    last = d.at(np.zeros_like(d.term)).integers(1, 0, d.terms - 1)
    return np.where(d.term > last, -np.inf, d.normal(0))


_COMMON = (
    *(normal, one_sign, constant, cancelling, remainder, offset, wide),
    *(subnormal, midpoints, overflow, special, sparse, checker),
)
KINDS: dict[str, Callable[[Draws], Array]] = {
    kind.__name__: kind for kind in (*_COMMON, dominant, outliers, masked)
}
COMMON_KINDS = tuple(kind.__name__ for kind in _COMMON)
"""Those that every op's catalogue has. The others are for layers."""
