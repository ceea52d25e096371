"""The formulas of GELU and SiLU. Each is x times a gate between 0 and 1."""

import math
from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np

from lowp_backends.numpy.encode import Array

SLACK = 2.0**-41
"""A gate's exponent reaches 110 where a result is not zero, and so magnifies each rounding."""


def _normal(x: Array) -> Array:
    return np.fromiter(map(math.erfc, (x * -math.sqrt(0.5)).tolist()), np.float64, x.size) / 2


def _precise_tanh(x: Any) -> Any:
    cubic = x + gmpy2.mpq(44715, 10**6) * x**3
    return 1 / (1 + gmpy2.exp(-gmpy2.sqrt(8 / gmpy2.const_pi()) * cubic))


GATES: dict[str, tuple[Callable[[Array], Array], Callable[[Any], Any]]] = {
    "gelu": (_normal, lambda x: gmpy2.erfc(x / -gmpy2.sqrt(2)) / 2),
    "gelu_tanh": (
        lambda x: 1 / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
        _precise_tanh,
    ),
    "silu": (lambda x: 1 / (1 + np.exp(-x)), lambda x: 1 / (1 + gmpy2.exp(-x))),
}
"""In float64, and in MPFR."""


def estimate(op: str, x: Array) -> Array:
    """Half of a tiny x can be a tie. The truth is above that, and the estimate is moved there."""
    gate = np.where(np.abs(x) < 2.0**-38, 0.5 + np.sign(x) * 2.0**-39, GATES[op][0](x))
    return np.where(x == -np.inf, -0.0, x * gate)
