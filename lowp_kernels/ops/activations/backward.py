"""The backward passes of GELU and SiLU: their steps, as ops/steps.py explains, and their reference.

Each activation is x times a *gate*, so its *slope*, or derivative, is gate + x * gate'. x is in
float64, and is clamped so that an infinite x never meets a zero in a product.
"""

import math
from collections.abc import Callable

import numpy as np

from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.activations.functions import CUBIC
from lowp_kernels.ops.op import Call
from lowp_kernels.ops.steps import EXP_LIMIT, ExactMath, Values, gradient_in_float64

_PEAK = 1 / math.sqrt(2 * math.pi)
"""The normal density at zero."""
_LINEAR = math.sqrt(8 / math.pi)
"""The tanh form's gate is the logistic function of this times (x + CUBIC * x^3)."""
_FLAT = 20
"""Beyond this, the slope of GELU is 0 or 1 in float32."""
_LEAST_SIZE = 2.0**-116
"""A slope's terms count as at least this large. An exponential that underflows float32 errs by up
to 2^-150, and its factor is under 2^10, so that is under 2^-24 of this."""


def _silu_slope(x: Values, exactly: ExactMath) -> Values:
    gate, slope = exactly.logistic(x)
    return gate + x.clip(-EXP_LIMIT, EXP_LIMIT) * slope


def _tanh_gelu_slope(x: Values, exactly: ExactMath) -> Values:
    x, cubic = x.clip(-_FLAT, _FLAT), float(CUBIC)
    gate, slope = exactly.logistic(_LINEAR * x * (1 + cubic * x * x))
    return gate + x * slope * _LINEAR * (1 + 3 * cubic * x * x)


def _gelu_slope(x: Values, exactly: ExactMath) -> Values:
    """Add x times the normal density to the gate, which is taken as gelu(x) / x."""
    x = x.clip(-_FLAT, _FLAT)
    rise = x * _PEAK * exactly.exp(x * x * -0.5)
    # Near zero that quotient fails, and 1/2 + x * density is within 2^-36 of the gate.
    is_tiny = abs(x) < 2.0**-12
    gate = exactly.of("gelu", x) / exactly.where(is_tiny, 1, x)
    return exactly.where(is_tiny, 0.5 + rise, gate) + rise


def _times_slope(
    slope: Callable[[Values, ExactMath], Values], exactly: ExactMath, x: Values, grad: Values
) -> list[Values]:
    return [exactly.run("cast", exactly.to(grad) * slope(exactly.to(x), exactly), grad.dtype)]


def gelu_steps(exactly: ExactMath, x: Values, grad: Values, approximate: object) -> list[Values]:
    is_tanh = str(approximate).strip().lower() == "tanh"
    return _times_slope(_tanh_gelu_slope if is_tanh else _gelu_slope, exactly, x, grad)


def silu_steps(exactly: ExactMath, x: Values, grad: Values) -> list[Values]:
    return _times_slope(_silu_slope, exactly, x, grad)


def reference(call: Call, x: Array, grad: Array) -> Exact:
    """Compute the gradient of either activation in float64, with SciPy's gates."""
    from scipy.special import expit, ndtr

    x, grad = x.astype(np.float64).clip(-EXP_LIMIT, EXP_LIMIT), grad.astype(np.float64)
    if (form := call.options.get("approximate")) == "none":
        gate, rise = ndtr(x), x * _PEAK * np.exp(-x * x / 2)
    else:
        linear, cubic = (_LINEAR * x, _LINEAR * float(CUBIC) * x**3) if form else (x, 0)
        gate = expit(linear + cubic)
        rise = (linear + 3 * cubic) * gate * expit(-linear - cubic)
    sizes = np.abs(grad) * np.maximum(gate + np.abs(rise), _LEAST_SIZE)
    return gradient_in_float64(np.asarray(grad * (gate + rise)), sizes, call.format)
