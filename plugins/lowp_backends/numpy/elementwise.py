"""Math functions, activations and arithmetic: in float64, and in MPFR where that cannot decide."""

import math
from collections.abc import Callable
from functools import cache, partial

import gmpy2
import numpy as np

from lowp_backends.shared import LAYER_FORMATS, Array
from lowp_backends.shared.encode import BLOCK, bits_differ, encode, rounding_context
from lowp_kernels.plugin import (
    BUILT_IN,
    FLOATS,
    FORMATS,
    Backend,
    Format,
    empty_result,
    ieee_arithmetic,
)

_SLACK = 2.0**-46
"""A generous bound on the relative error of a float64 math library: 64 times one ULP."""
_ACTIVATION_SLACK = 2.0**-41
"""A bound on the relative error of `_estimate_activation`. The argument of its exponential reaches
110 where a result is not zero, and magnifies each rounding by as much."""

_BASIC: dict[str, Callable[..., Array]] = {
    "sqrt": np.sqrt,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
}
"""IEEE 754 rounds these correctly, and float64 has digits enough for a second rounding."""

_ESTIMATES: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": lambda x: np.fromiter(map(math.erf, x.tolist()), np.float64, x.size),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "atan2": np.arctan2,
}
"""In float64, these are within `_SLACK` of the true value."""


def _normal_cdf(x: Array) -> Array:
    return np.fromiter(map(math.erfc, (x * -math.sqrt(0.5)).tolist()), np.float64, x.size) / 2


def _tanh_gate(x: gmpy2.mpfr) -> gmpy2.mpfr:
    cubic = x + gmpy2.mpq(44715, 10**6) * x**3
    return 1 / (1 + gmpy2.exp(-gmpy2.sqrt(8 / gmpy2.const_pi()) * cubic))


_GATES: dict[str, tuple[Callable[[Array], Array], Callable[[gmpy2.mpfr], gmpy2.mpfr]]] = {
    "gelu": (_normal_cdf, lambda x: gmpy2.erfc(x / -gmpy2.sqrt(2)) / 2),
    "gelu_tanh": (
        lambda x: 1 / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
        _tanh_gate,
    ),
    "silu": (lambda x: 1 / (1 + np.exp(-x)), lambda x: 1 / (1 + gmpy2.exp(-x))),
}
"""An activation is x times a *gate* between 0 and 1: on float64 arrays, and on one MPFR number."""

_FORMULAS: dict[str, Callable[[gmpy2.mpfr], gmpy2.mpfr]] = {
    "sigmoid": _GATES["silu"][1],
    **{op: partial(lambda gate, x: x * gate(x), gate) for op, (_, gate) in _GATES.items()},
}
"""The functions that MPFR lacks, in terms of those that it has."""


def _estimate_activation(op: str, x: Array) -> Array:
    """Compute an activation in float64, within `_ACTIVATION_SLACK` unless x is tiny.

    For a tiny x the result is x / 2, which can be a tie of a narrow format. The true value is a
    little above that, so the estimate is moved above it too. The move, a relative 2^-38, is eight
    times the slack, so both ends of the interval clear the tie. It is far too small to reach the
    next.
    """
    gate_in_float64, _ = _GATES[op]
    gate = np.where(np.abs(x) < 2.0**-38, 0.5 + np.sign(x) * 2.0**-39, gate_in_float64(x))
    return np.where(x == -np.inf, -0.0, x * gate)


def _from_formula(op: str, context: gmpy2.context, x: gmpy2.mpfr) -> gmpy2.mpfr:
    """Round a formula's value correctly, by adding digits until its errors do not matter.

    The roundings within a formula cost under 16 bits.
    """
    if gmpy2.is_nan(x):
        return x
    bits = 2 * context.precision + 16
    while True:
        with gmpy2.context(precision=bits):
            value, slack = _FORMULAS[op](x), gmpy2.exp2(16 - bits)
            low, high = context.mul(value, 1 - slack), context.mul(value, 1 + slack)
        if low == high:
            return low
        bits *= 2


def _reciprocal_root(context: gmpy2.context, x: gmpy2.mpfr) -> gmpy2.mpfr:
    """Round 1 / sqrt(x) once. At x = -0, IEEE 754 gives -inf, where MPFR gives +inf."""
    return context.rec_sqrt(x) if x else 1 / x


def _in_mpfr(op: str, operands: list[Array], fmt: Format) -> Array:
    """Compute correctly rounded results one by one in MPFR, which is slow."""
    context = rounding_context(fmt)
    if op == "rsqrt":
        function = partial(_reciprocal_root, context)
    else:
        function = partial(_from_formula, op, context) if op in _FORMULAS else getattr(context, op)
    with gmpy2.context():
        numbers = (map(gmpy2.mpfr, x.tolist()) for x in operands)
        return encode(np.array([float(function(*row)) for row in zip(*numbers, strict=True)]), fmt)


def _compute_block(op: str, operands: list[Array], fmt: Format) -> Array:
    """Round the op's results on flat float64 operands to the format."""
    if op in _BASIC:
        return encode(_BASIC[op](*operands), fmt)
    if fmt.name == "float64":
        return _in_mpfr(op, operands, fmt)
    if op in _GATES:
        value, slack = _estimate_activation(op, *operands), _ACTIVATION_SLACK
    else:
        value, slack = _ESTIMATES[op](*operands), _SLACK
    # The true value lies between these two. If they round alike, so does it.
    ends = value * (1 - slack), value * (1 + slack)
    inner, outer = (x.astype(np.float32) if fmt.name == "float32" else encode(x, fmt) for x in ends)
    undecided = np.flatnonzero(bits_differ(inner, outer))
    if undecided.size:
        inner[undecided] = _in_mpfr(op, [x[undecided] for x in operands], fmt)
    return inner


@ieee_arithmetic()
def _compute(op: str, *operands: Array) -> Array:
    """Compute the op on broadcast operands, a cache-sized block at a time."""
    out = empty_result(*operands)
    fmt = FORMATS[out.dtype.name]
    with np.nditer(
        [*operands, out],
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_flags=[*([["readonly"]] * len(operands)), ["writeonly"]],  # type: ignore[list-item]
        buffersize=BLOCK,
    ) as blocks:
        for *sources, target in blocks:
            target[...] = _compute_block(op, [x.astype(np.float64) for x in sources], fmt)
    return out


@cache
def _table(op: str, dtype: np.dtype) -> Array:
    """Compute the result for every bit pattern of a narrow format."""
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return _compute(op, codes.view(dtype))


def _unary(op: str, x: Array) -> Array:
    """Compute a function of one operand, by table if x is larger than the table."""
    if x.itemsize > 2 or x.size < 256**x.itemsize:
        return _compute(op, x)
    out = empty_result(x)
    out[...] = _table(op, x.dtype).take(x.view(f"u{x.itemsize}"))
    return out


def _gelu(x: Array, *, approximate: str) -> Array:
    return _unary("gelu" if approximate == "none" else "gelu_tanh", x)


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["gelu"], dtypes=LAYER_FORMATS, exact=True)(_gelu)
    backend.kernel(BUILT_IN["silu"], dtypes=LAYER_FORMATS, exact=True)(partial(_unary, "silu"))
    for name in (*_ESTIMATES, *_BASIC):
        kernel = partial(_compute if len(BUILT_IN[name].operands) == 2 else _unary, name)
        backend.kernel(BUILT_IN[name], dtypes=FLOATS, exact=True)(kernel)
