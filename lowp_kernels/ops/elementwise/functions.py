"""One record for each elementwise function: how its value is found, and its default cases.

The reference first takes a function's `estimate` in float64. Rounding changes at a *midpoint*,
halfway between two values of the format, and the ULP changes at a power of two. An estimate further
than `MARGIN` from both is on the same side as the exact value. The other inputs go to MPFR.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import Any

import gmpy2
import numpy as np

from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import MPFR_EXPONENTS, Truncated
from lowp_kernels.ops.op import ONE_AND_ALL, Entry

MARGIN = 2.0**-48
"""The relative error to which the math library is trusted: 16 ULPs of float64, which is tested."""
_BITS = 128
"""The precision at which MPFR truncates a value, far beyond that of any format."""

GAP = 2.0**-46
"""A function can come closer to 1 or 1/2 than float64 shows, as exp does for a billion floats. Its
estimate is then held this far off, on the true side. That is under 3e-7 of a float32 spacing."""


def off_zero(x: Array) -> Array:
    """Move tiny values away from zero, so that float64 shows on which side of 1 exp(x) lies."""
    tiny = np.abs(x) < 2 * GAP
    return np.where(tiny, np.sign(x) * (2 * GAP), x) if tiny.any() else x


def _inside_one(values: Array, is_exact: Array) -> Array:
    """Hold the values inside of -1 and 1, except where they are exact."""
    inside = np.clip(values, GAP - 1, 1 - GAP)
    np.copyto(inside, values, where=is_exact)
    return inside


def _expm1(x: Array) -> Array:
    return np.where(x == -np.inf, -1.0, np.maximum(np.expm1(x), GAP - 1))


def _tanh(x: Array) -> Array:
    return _inside_one(np.tanh(x), np.isinf(x))


def _sigmoid(x: Array) -> Array:
    return _inside_one(1 / (1 + np.exp(-off_zero(x))), np.isinf(x))


def _erf(x: Array) -> Array:
    from scipy.special import erf

    return _inside_one(erf(x), np.isinf(x))


def _atan2(y: Array, x: Array) -> Array:
    """Estimate the angle. A tiny one is held under its tangent, which can itself be a midpoint."""
    angle, tangent = np.arctan2(y, x), y / x
    # A midpoint of float32 has 25 bits, so the last 28 of float64's 53 are zero. Below 2^-23 the
    # angle is under its tangent by a share of tangent^2 / 3, which is less than `GAP`.
    is_short = tangent.view(np.int64) & (2**28 - 1) == 0
    return np.where(is_short & (x > 0) & (np.abs(tangent) < 2.0**-23), tangent * (1 - GAP), angle)


def _add(x: Array, y: Array) -> Array:
    """Add with rounding to odd, which never moves a sum onto a midpoint or a power of two."""
    total = x + y
    taken = total - x
    lost = (x - (total - taken)) + (y - taken)
    # `lost` is the sum's exact error (TwoSum). Truncate, and set the last bit if inexact.
    bits = total.view(np.int64) - (total * lost < 0) | (np.abs(lost) > 0)
    return bits.view(np.float64)


def _subtract(x: Array, y: Array) -> Array:
    return _add(x, -y)


@cache
def mpfr_context(bits: int, rounding: str = "RoundToZero") -> Any:
    """Return an MPFR context of this precision, whose exponents no format can leave."""
    limits = {"emin": -MPFR_EXPONENTS, "emax": MPFR_EXPONENTS}
    return gmpy2.context(precision=bits, round=getattr(gmpy2, rounding), **limits)


def _sigmoid_in_mpfr(x: gmpy2.mpfr) -> Truncated:
    """Enclose the sigmoid, which MPFR lacks, ever more tightly until both ends truncate alike."""
    bits, cut = 2 * _BITS, mpfr_context(_BITS).plus
    while True:
        down, up = mpfr_context(bits), mpfr_context(bits, "RoundAwayZero")
        low = down.div(1, up.add(1, up.exp(up.minus(x))))
        high = up.div(1, down.add(1, down.exp(down.minus(x))))
        if not low < high:
            return low, False
        # The exact value is below `high`, which may be 1 or 1/2 itself. For x < -2000 the value is
        # under any format's range, and the ends might never agree, as MPFR's exponents run out.
        if cut(low) == cut(down.next_below(high)) or x < -2000:
            return cut(low), True
        bits *= 2


def _rsqrt_in_mpfr(x: gmpy2.mpfr) -> Truncated:
    """Give 1 / sqrt(x). MPFR's own gives +inf for -0, where IEEE 754 asks for -inf."""
    context = mpfr_context(_BITS)
    result = context.div(1, x) if x == 0 else context.rec_sqrt(x)
    return result, result.rc != 0


SMALL = (257, 65)  # Odd sizes, which leave a vector loop a remainder.
MEDIUM = (1024, 1024)
IMAGES = (16, 64, 32, 32)


def _small(dtype: str, kind: str = "normal") -> list[Entry]:
    """Make one small case. An `Entry` of a catalogue takes a format, a shape, and then options."""
    return [Entry(dtype, SMALL, inputs=(kind,))]


@dataclass(frozen=True)
class Function:
    """An elementwise function, from which definition.py makes an op."""

    name: str
    estimate: Callable[..., Array]
    """Gives the value in float64, for operands of 32 bits or fewer."""
    default_cases: Sequence[Entry] = ()
    """Its cases among those that run when no op is named."""
    hard_inputs: Sequence[str] = ()
    """Kinds of input that a sweep adds to its sample, which measure/sweep/samples.py defines."""
    _: KW_ONLY
    operands: tuple[str, ...] = ("x",)
    margin: float = MARGIN  # The relative error of `estimate`.
    domain_start: float | None = None  # Generated inputs are kept above this.
    gives_angle: bool = False  # A sweep then groups its errors by degree.
    in_mpfr: Callable[..., Truncated] | str | None = None
    """A function that gives the exact value, or the name of MPFR's. By default that is `name`."""

    def truncated(self, *operands: gmpy2.mpfr) -> Truncated:
        """Return the exact value cut off after many bits, and whether any were cut."""
        if callable(self.in_mpfr):
            return self.in_mpfr(*operands)
        result = getattr(mpfr_context(_BITS), self.in_mpfr or self.name)(*operands)
        return result, result.rc != 0


# Arithmetic needs no margin. A product is exact, and a quotient or root of floats is never so near
# a number of 25 bits that float64 rounds it there.
_arithmetic = partial(Function, operands=("x", "y"), margin=0)
_SUMS = "midpoints", "cancelling"
_ANGLES = ["right_angles"]

# The positional arguments are the name, the estimate, the default cases and the hard inputs.
FUNCTIONS = [
    Function(
        "exp",
        lambda x: np.exp(off_zero(x)),
        [
            Entry("float32", MEDIUM, threads=ONE_AND_ALL),
            Entry("bfloat16", IMAGES, layouts=("channels_last",)),
        ],
        ["octaves"],
    ),
    Function("expm1", _expm1, _small("float32"), ["octaves"]),
    Function("log1p", np.log1p, _small("float32", "wide"), domain_start=-1),
    Function("log", np.log, _small("float32", "wide"), domain_start=0),
    Function("sqrt", np.sqrt, _small("float16", "wide"), margin=0, domain_start=0),
    Function(
        "rsqrt",
        lambda x: 1 / np.sqrt(x),
        _small("bfloat16", "wide"),
        domain_start=0,
        in_mpfr=_rsqrt_in_mpfr,
    ),
    Function("sin", np.sin, _small("float32", "wide"), _ANGLES),
    Function("cos", lambda x: _inside_one(np.cos(x), x == 0), _small("float32"), _ANGLES),
    Function("tan", np.tan, _small("float32", "offset"), _ANGLES),
    Function("atan", np.arctan, _small("float32")),
    Function("tanh", _tanh, _small("float32", "special"), ["octaves"]),
    Function("erf", _erf, _small("bfloat16", "wide")),
    Function("sigmoid", _sigmoid, _small("float32"), ["octaves"], in_mpfr=_sigmoid_in_mpfr),
    Function(
        "atan2",
        _atan2,
        _small("float32"),
        ["near_tangents", "offset", "cancelling"],
        operands=("y", "x"),
        gives_angle=True,
    ),
    _arithmetic("add", _add, [Entry("bfloat16", MEDIUM)], _SUMS),
    _arithmetic("subtract", _subtract, _small("float16", "midpoints"), _SUMS, in_mpfr="sub"),
    _arithmetic("multiply", np.multiply, [Entry("float32", SMALL, {"y.shape": 65})], in_mpfr="mul"),
    _arithmetic("divide", np.divide, _small("bfloat16", "wide"), ["near_quotients"], in_mpfr="div"),
]
