"""The exact side of a rounding boundary, for a layer's result that float64 leaves open.

The result is found in MPFR to 2^-400. If that is still beside a boundary, it is compared with the
boundary in rationals. So an exact tie is proved to be one, and never guessed from a precision.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Ratio

Rational = Any
"""gmpy2.mpq. That library is imported only when a result needs it."""

_BITS = 640
_BOUNDARY_BITS = 26
"""Every value and midpoint of float32 and the narrower formats has fewer digits."""


def precise(bits: int = _BITS) -> Any:
    """The MPFR context in which to find a result."""
    import gmpy2

    return gmpy2.context(precision=bits)


def rational(x: Any) -> Rational:
    import gmpy2

    return gmpy2.mpq(*x.as_integer_ratio())


def as_ratio(x: Rational) -> Ratio:
    return int(x.numerator), int(x.denominator), 0


def sign(x: Any) -> int:
    return int(x > 0) - int(x < 0)


def exact_sum(terms: Array) -> Rational:
    """Each round of fsum takes the next 53 bits of what remains."""
    rest, total = terms.tolist(), rational(0)
    while part := math.fsum(rest):
        rest.append(-part)
        total += rational(part)
    return total


def sign_of_exponentials(terms: Iterable[tuple[Rational, Rational]]) -> int:
    """The sign of the sum of c * e^d, over pairs (c, d).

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
    top, size, bits = max(d for _, d in kept), sum(abs(c) for c, _ in kept), 128
    while True:
        with precise(bits):
            total = gmpy2.fsum([c * gmpy2.exp(d - top) for c, d in kept])
            if abs(total) > size * gmpy2.exp2(4 - bits):
                return sign(total)
        bits *= 4


def settled(value: Any, sign_beyond: Callable[[Rational], int]) -> Ratio:
    """A ratio that rounds as the truth does. `sign_beyond(b)` is the sign of the truth less b."""
    import gmpy2

    hair = gmpy2.mpq(1, 1 << 300)
    boundary = rational(0 if abs(value) < 2.0**-200 else gmpy2.mpfr(value, _BOUNDARY_BITS))
    if abs(value - boundary) > hair:
        return as_ratio(rational(value))
    return as_ratio(boundary + sign_beyond(boundary) * hair)


def by_row(
    settle_row: Callable[[int, Sequence[int]], Iterable[Ratio]], width: int, indices: Array
) -> Iterator[Ratio]:
    """An `Estimate`'s `settle`, from a function of a row's number and some of its columns."""
    for row, own in groupby(indices.tolist(), lambda index: index // width):
        with precise():
            found = list(settle_row(row, [index % width for index in own]))
        yield from found
