"""The activations in float64 and in MPFR, as records for the elementwise reference.

Each is x times a *gate*, which rises from 0 through 1/2 to 1, and x is float32 or narrower. The
float64 estimate is trusted to a relative `margin`, and MPFR decides what that cannot round. Where
float64 would round a gate to 1/2 or 1, the estimate is held just off, on the true side: `off_zero`
moves a tiny x out to 2 * GAP, and the gate is capped at 1 - GAP, where GAP is 2^-46. That is more
than the margin but far under a float32's ULP, so x / 2 and x keep their side of a tie or of a power
of two with no call of MPFR.
"""

import math
from collections.abc import Callable
from functools import partial

import gmpy2
import numpy as np

from lowp_kernels.accuracy.estimates import EPSILON, LONG_EPSILON
from lowp_kernels.accuracy.settling import precise
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.rounding import Truncated
from lowp_kernels.ops.elementwise.functions import GAP, MARGIN, Function, mpfr_context, off_zero

_PreciseGate = Callable[[gmpy2.mpfr], gmpy2.mpfr]

CUBIC = "0.044715"
"""The factor of x^3 in GELU's tanh form. It is text, so that each precision reads it in full."""
_FAR = 200.0
"""For x below -_FAR each result is under 2^-280, far below float32's range, so x is clipped."""


def _normal_gate(x: Array) -> Array:
    """Estimate the normal distribution function. A float32's square is exact in float64."""
    from scipy.special import erfcx

    # erfcx(t) is erfc(t) * exp(t^2). Unlike erfc, it does not magnify the rounding error of t.
    tail = erfcx(np.abs(x) * math.sqrt(0.5)) * np.exp(x * x * -0.5) * 0.5
    return np.where(x < 0, tail, 1 - tail)


def _logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _tanh_gate(x: Array) -> Array:
    """Estimate (1 + tanh(u)) / 2, as the logistic function of 2u = sqrt(8 / pi) (x + CUBIC x^3).

    The negative tail magnifies the error of u, so u is taken in long doubles there. Below
    -12 the result is under 2^-200, and its error no longer matters.
    """
    gate = _logistic(math.sqrt(8 / math.pi) * (x + float(CUBIC) * x * x * x))
    if (is_steep := (x < -1) & (x > -12)).any():
        long = x[is_steep].astype(np.longdouble)
        factor = np.sqrt(2 / np.arctan(np.longdouble(1)))  # sqrt(8 / pi)
        gate[is_steep] = _logistic(factor * (long + np.longdouble(CUBIC) * long * long * long))
    return gate


def _estimate(gate: Callable[[Array], Array], x: Array) -> Array:
    """Estimate x times the gate, held just under x where float64 would round the gate to 1."""
    factor = np.minimum(gate(off_zero(x.clip(-_FAR, _FAR))), 1 - GAP)
    return np.where(x == -np.inf, -0.0, np.maximum(x, -_FAR) * factor)


def _in_mpfr(gate: _PreciseGate, x: gmpy2.mpfr) -> Truncated:
    """Evaluate x times the gate, with ever more bits until its roundings cannot matter.

    Those roundings cost under 40 bits. Return the value cut to 128 bits, and whether it is inexact,
    which every nonzero one is taken to be. x is finite, and an underflow is far below any format.
    The gate is held 2^-300 under 1, so that a result just under x is cut to below x.
    """
    bits, cut = 512, mpfr_context(128).plus
    while True:
        with precise(bits):
            slack = gmpy2.exp2(40 - bits)
            value = x * min(gate(x), 1 - gmpy2.exp2(-300))
            if value == 0 or cut(value * (1 - slack)) == cut(value * (1 + slack)):
                return cut(value), value != 0
        bits *= 2


def _precise_tanh_gate(x: gmpy2.mpfr) -> gmpy2.mpfr:
    inner = gmpy2.sqrt(8 / gmpy2.const_pi()) * (x + gmpy2.mpfr(CUBIC) * x**3)
    return 1 / (1 + gmpy2.exp(-inner))


def _function(
    name: str, gate: Callable[[Array], Array], precise_gate: _PreciseGate, margin: float = MARGIN
) -> Function:
    in_mpfr = partial(_in_mpfr, precise_gate)
    return Function(name, partial(_estimate, gate), margin=margin, in_mpfr=in_mpfr)


GELU = {
    "none": _function("gelu", _normal_gate, lambda x: gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2),
    # Where a long double is only a float64, the magnified error of u needs a wider margin.
    "tanh": _function(
        "gelu", _tanh_gate, _precise_tanh_gate, MARGIN if LONG_EPSILON < EPSILON else 2.0**-42
    ),
}
SILU = _function("silu", _logistic, lambda x: 1 / (1 + gmpy2.exp(-x)))
