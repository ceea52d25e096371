"""Exact arithmetic for a reference, where a result is too near a rounding boundary for float64.

The result is found in MPFR to 2^-400. If that is still beside a boundary, it is compared with the
boundary in rationals. So an exact tie is proved to be one, and never guessed from a precision.
A *boundary* is a value of the result's format, or a midpoint of two. That format is float32 or
narrower. A `Ratio` (n, d, e) stands for n / d * 2**e.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any

from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Ratio

Rational = Any
"""gmpy2.mpq. That library is imported only when a result needs it."""

_BITS = 640
"""An error under 2^-400 in a result up to 2^128 takes 528 bits. The rest absorbs roundings."""
_BOUNDARY_BITS = 26
"""Every boundary has fewer significant bits: float32's values have 24, and its midpoints 25."""


def precise(bits: int = _BITS) -> AbstractContextManager[object]:
    """Make MPFR compute with this many bits, within a `with` block."""
    import gmpy2

    return gmpy2.context(precision=bits)


def rational(number: Rational | float) -> Rational:
    import gmpy2

    return gmpy2.mpq(*number.as_integer_ratio())


def as_ratio(number: Rational) -> Ratio:
    return int(number.numerator), int(number.denominator), 0


def sign(number: Rational | float) -> int:
    return int(number > 0) - int(number < 0)


def exact_sum(terms: Array) -> Rational:
    """Add finite floats exactly. Each round of fsum takes the next 53 bits of what remains."""
    rest, total = terms.tolist(), rational(0)
    while part := math.fsum(rest):
        rest.append(-part)
        total += rational(part)
    return total


def sign_of_exponentials(terms: Iterable[tuple[Rational, Rational]]) -> int:
    """Find the sign of the sum of c * e^d, over pairs (c, d).

    By the Lindemann–Weierstrass theorem that is zero only if the c of each d add up to zero.
    Otherwise some precision shows its sign.
    """
    import gmpy2

    factors: dict[Rational, Rational] = {}
    for factor, power in terms:
        factors[power] = factors.get(power, 0) + factor
    kept = [(factor, power) for power, factor in factors.items() if factor]
    if not kept:
        return 0
    top = max(d for _, d in kept)
    size = sum(abs(c) for c, _ in kept)
    bits = 128
    while True:
        with precise(bits):
            total = gmpy2.fsum([c * gmpy2.exp(d - top) for c, d in kept])
            # No exponential is above 1, so the few roundings err by under 16 * 2^-bits of `size`.
            if abs(total) > size * gmpy2.exp2(4 - bits):
                return sign(total)
        bits *= 4


def settled(value: Any, sign_beyond: Callable[[Rational], int]) -> Ratio:
    """Turn an MPFR result into a ratio that rounds as the exact value does.

    `sign_beyond(b)` gives the sign of the exact value less b, and is called only near a boundary.
    """
    import gmpy2

    # The hair is far above the error of `value`, and far below the gap between two boundaries.
    # Under 2^-200 the only boundary is zero, as float32's smallest midpoint is 2^-150.
    hair = gmpy2.mpq(1, 1 << 300)
    boundary = rational(0 if abs(value) < 2.0**-200 else gmpy2.mpfr(value, _BOUNDARY_BITS))
    if abs(value - boundary) > hair:
        return as_ratio(rational(value))
    return as_ratio(boundary + sign_beyond(boundary) * hair)


def by_row(
    settle_row: Callable[[int, Sequence[int]], Iterable[Ratio]], width: int, indices: Array
) -> Iterator[Ratio]:
    """Yield the exact values at flat indices, from `settle_row(row, columns)` for each row."""
    for row, row_indices in groupby(indices.tolist(), lambda index: index // width):
        with precise():
            ratios = list(settle_row(row, [index % width for index in row_indices]))
        yield from ratios
