"""The public elementwise functions. Those of two operands broadcast, and take Python numbers.

A domain error gives IEEE's NaN or infinity, with no exception or warning.
"""

from typing import Any, Protocol

from lowp_kernels.api.calls import apply
from lowp_kernels.plugin._dispatch import BackendChoice
from lowp_kernels.support.names import renamed

__all__ = [
    "add",
    "atan",
    "atan2",
    "cos",
    "divide",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "multiply",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
]


class _OfOne(Protocol):
    def __call__(
        self, x: Any, *, backend: BackendChoice = None, accuracy: str | None = None
    ) -> Any: ...


class _OfTwo(Protocol):
    def __call__(
        self, x: Any, y: Any, *, backend: BackendChoice = None, accuracy: str | None = None
    ) -> Any: ...


def _of_one(name: str, text: str) -> _OfOne:
    def function(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
        return apply(name, [x], backend, accuracy)

    return renamed(function, name, text)


def _of_two(name: str, text: str) -> _OfTwo:
    def function(
        x: Any, y: Any, *, backend: BackendChoice = None, accuracy: str | None = None
    ) -> Any:
        return apply(name, [x, y], backend, accuracy)

    return renamed(function, name, text)


exp = _of_one("exp", "e to the power of `x`.")
expm1 = _of_one("expm1", "exp(x) - 1, with no loss of digits near zero.")
log1p = _of_one("log1p", "log(1 + x), with no loss of digits near zero.")
log = _of_one("log", "The natural logarithm.")
sqrt = _of_one("sqrt", "The square root.")
rsqrt = _of_one("rsqrt", "1 / sqrt(x).")
sin = _of_one("sin", "The sine of `x` radians.")
cos = _of_one("cos", "The cosine of `x` radians.")
tan = _of_one("tan", "The tangent of `x` radians.")
atan = _of_one("atan", "The inverse tangent, in radians.")
tanh = _of_one("tanh", "The hyperbolic tangent.")
erf = _of_one("erf", "The error function.")
sigmoid = _of_one("sigmoid", "1 / (1 + exp(-x)).")
add = _of_two("add", "x + y.")
subtract = _of_two("subtract", "x - y.")
multiply = _of_two("multiply", "x * y.")
divide = _of_two("divide", "x / y.")


def atan2(y: Any, x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The angle of the point (x, y), from -pi to pi."""
    return apply("atan2", [y, x], backend, accuracy)
