"""The math functions from MPFR and its own rounding. Nothing here uses the package."""

import math
from fractions import Fraction
from functools import cache

import gmpy2
import numpy as np

from tests.oracle import GFLOAT, array, every_value, wide

UNARY = [
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt"),
    *("sin", "cos", "tan", "atan", "tanh", "erf", "sigmoid"),
]
BINARY = ["atan2", "add", "subtract", "multiply", "divide"]
NARROW = ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16"]
_SHORT = {"subtract": "sub", "multiply": "mul", "divide": "div", "rsqrt": "rec_sqrt"}


def _sigmoid(x):
    with gmpy2.context(precision=300 if abs(x) > 1e-9 else 1400):
        return 1 / (1 + gmpy2.exp(-gmpy2.mpfr(x)))


def true_value(op, *operands, bits=2400):
    """A Fraction, or a float that is zero or not finite."""
    context = gmpy2.context(precision=bits, emin=-5000, emax=5000)
    function = getattr(context, _SHORT.get(op, op), None)
    value = function(*operands) if function else context.plus(_sigmoid(*operands))
    return (
        Fraction(*map(int, value.as_integer_ratio())) if gmpy2.is_regular(value) else float(value)
    )


def rounded(op, *operands):
    """MPFR rounds to the format itself. The operands are flat arrays."""
    dtype = operands[0].dtype.name
    info = GFLOAT[dtype]
    context = gmpy2.context(
        precision=info.precision, emin=3 - info.bias - info.precision, subnormalize=True
    )
    function = getattr(context, _SHORT.get(op, op), lambda x: context.plus(_sigmoid(x)))
    rows = zip(*(map(gmpy2.mpfr, wide(x).tolist()) for x in operands), strict=True)
    values = np.array([float(function(*row)) for row in rows])
    if op == "rsqrt":  # At -0, MPFR gives +inf and IEEE 754 asks for -inf.
        values = np.copysign(values, wide(operands[0]))
    with np.errstate(all="ignore"):
        return array(np.where(np.abs(values) > info.max, values * np.inf, values), dtype)


@cache
def on_every_value(op, dtype):
    return rounded(op, every_value(dtype))


def edges(dtype):
    info = GFLOAT[dtype]
    sizes = [0, info.smallest, 3 * info.smallest, info.smallest_normal, 0.5, 1, 2, 3, info.max]
    with np.errstate(all="ignore"):
        return array([*sizes, math.inf, *np.negative(sizes), -math.inf, math.nan], dtype)


def convergents(value, limit):
    """The last convergent of a Fraction's continued fraction with both terms below `limit`."""
    before, last = (0, 1), (1, 0)
    while True:
        whole = math.floor(value)
        following = whole * last[0] + before[0], whole * last[1] + before[1]
        if max(following) >= limit:
            return last
        before, last, value = last, following, 1 / (value - whole)


@cache
def hard_angles(count):
    """float32 (y, x) whose angle is as near to a midpoint as can be, in every quadrant."""
    rng, pairs = np.random.default_rng(5), []
    angles = np.float32(np.pi * rng.random(count) * 2.0 ** -(rng.integers(0, 20, count) ** 2 // 20))
    for angle in angles:
        midpoint = float(angle) + float(np.spacing(angle)) / 2
        tangent = true_value("tan", midpoint, bits=160)
        exponent = math.frexp(tangent)[1]
        y, x = convergents(abs(tangent) / Fraction(2) ** exponent, 2**24)
        pairs.append((math.ldexp(y, exponent), math.copysign(x, tangent)))
    y, x = np.float32(pairs).T
    return y * np.float32(rng.choice([-1, 1], count)), x.copy()
