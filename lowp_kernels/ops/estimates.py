"""Each elementwise op in float64, for operands of 32 bits or fewer.

Unless an estimate is within MARGIN of a midpoint or a power of two, the truth is on the same side
of it. The math library is trusted to 16 ULPs of float64 for that, which the tests check.
"""

from collections.abc import Callable

import numpy as np

from lowp_kernels.formats import Array

MARGIN = 2.0**-48
"""Relative."""

_GAP = 2.0**-46
"""A function can come closer to 1 or 1/2 than float64 shows, as exp does for a billion floats. Its
estimate is then held this far off, on the true side. That is under 3e-7 of a float32 spacing."""


def _off_zero(x: Array) -> Array:
    tiny = np.abs(x) < 2 * _GAP
    return np.where(tiny, np.sign(x) * (2 * _GAP), x) if tiny.any() else x


def _inside_one(values: Array, is_exact: Array) -> Array:
    inside = np.clip(values, _GAP - 1, 1 - _GAP)
    np.copyto(inside, values, where=is_exact)
    return inside


def _erf(x: Array) -> Array:
    from scipy.special import erf

    return _inside_one(erf(x), np.isinf(x))


def _atan2(y: Array, x: Array) -> Array:
    """A tiny angle is just under its tangent, which can itself be a midpoint or a power of two."""
    angle, tangent = np.arctan2(y, x), y / x
    is_short = tangent.view(np.int64) & (2**28 - 1) == 0
    return np.where(is_short & (x > 0) & (np.abs(tangent) < 2.0**-23), tangent * (1 - _GAP), angle)


def _add(x: Array, y: Array) -> Array:
    """Rounded to odd, which keeps it off every midpoint and power of two that the sum is not."""
    total = x + y
    taken = total - x
    lost = (x - (total - taken)) + (y - taken)
    bits = total.view(np.int64) - (total * lost < 0) | (np.abs(lost) > 0)
    return bits.view(np.float64)


APPROXIMATE: dict[str, Callable[..., Array]] = {
    "exp": lambda x: np.exp(_off_zero(x)),
    "log": np.log,
    "sin": np.sin,
    "cos": lambda x: _inside_one(np.cos(x), x == 0),
    "tan": np.tan,
    "atan": np.arctan,
    "tanh": lambda x: _inside_one(np.tanh(x), np.isinf(x)),
    "erf": _erf,
    "sigmoid": lambda x: _inside_one(1 / (1 + np.exp(-_off_zero(x))), np.isinf(x)),
    "atan2": _atan2,
}

DECISIVE: dict[str, Callable[..., Array]] = {
    "sqrt": np.sqrt,
    "add": _add,
    "subtract": lambda x, y: _add(x, -y),
    "multiply": np.multiply,
    "divide": np.divide,
}
"""These need no margin. A product is exact, and a quotient or root of floats is never so near a
number of 25 bits that float64 rounds it there."""
