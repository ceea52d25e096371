"""The formulas of GELU and SiLU, for elementwise.py. Each is x times a *gate* between 0 and 1."""

import math
from collections.abc import Callable

import gmpy2
import numpy as np

from lowp_backends.shared import Array

SLACK = 2.0**-41
"""A bound on the relative error of `estimate`. The argument of a gate's exponential reaches 110
where a result is not zero, and magnifies each rounding by as much."""


def _normal_cdf(x: Array) -> Array:
    return np.fromiter(map(math.erfc, (x * -math.sqrt(0.5)).tolist()), np.float64, x.size) / 2


def _tanh_gate(x: gmpy2.mpfr) -> gmpy2.mpfr:
    cubic = x + gmpy2.mpq(44715, 10**6) * x**3
    return 1 / (1 + gmpy2.exp(-gmpy2.sqrt(8 / gmpy2.const_pi()) * cubic))


GATES: dict[str, tuple[Callable[[Array], Array], Callable[[gmpy2.mpfr], gmpy2.mpfr]]] = {
    "gelu": (_normal_cdf, lambda x: gmpy2.erfc(x / -gmpy2.sqrt(2)) / 2),
    "gelu_tanh": (
        lambda x: 1 / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
        _tanh_gate,
    ),
    "silu": (lambda x: 1 / (1 + np.exp(-x)), lambda x: 1 / (1 + gmpy2.exp(-x))),
}
"""Each activation's gate, on float64 arrays and on one MPFR number."""


def estimate(op: str, x: Array) -> Array:
    """Compute an activation in float64.

    For a tiny x the result is x / 2, which can be a tie of a narrow format. The true value is a
    little above that, so the estimate is moved above it too.
    """
    gate_in_float64, _ = GATES[op]
    gate = np.where(np.abs(x) < 2.0**-38, 0.5 + np.sign(x) * 2.0**-39, gate_in_float64(x))
    return np.where(x == -np.inf, -0.0, x * gate)
