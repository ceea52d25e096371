"""The public elementwise functions. Those of two operands broadcast, and take Python numbers.

A domain error gives IEEE's NaN or infinity, with no exception or warning.
"""

from typing import Any

from lowp_kernels.ops import OPS
from lowp_kernels.plugin._dispatch import BackendChoice, run

__all__ = [
    "add",
    "atan",
    "atan2",
    "cos",
    "divide",
    "erf",
    "exp",
    "log",
    "multiply",
    "sigmoid",
    "sin",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
]


def exp(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """e to the power of `x`."""
    return run(OPS["exp"], [x], backend, accuracy)


def log(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The natural logarithm."""
    return run(OPS["log"], [x], backend, accuracy)


def sqrt(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The square root."""
    return run(OPS["sqrt"], [x], backend, accuracy)


def sin(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The sine of `x` radians."""
    return run(OPS["sin"], [x], backend, accuracy)


def cos(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The cosine of `x` radians."""
    return run(OPS["cos"], [x], backend, accuracy)


def tan(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The tangent of `x` radians."""
    return run(OPS["tan"], [x], backend, accuracy)


def atan(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The inverse tangent, in radians."""
    return run(OPS["atan"], [x], backend, accuracy)


def tanh(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The hyperbolic tangent."""
    return run(OPS["tanh"], [x], backend, accuracy)


def erf(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The error function."""
    return run(OPS["erf"], [x], backend, accuracy)


def sigmoid(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """1 / (1 + exp(-x))."""
    return run(OPS["sigmoid"], [x], backend, accuracy)


def atan2(y: Any, x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """The angle of the point (x, y), from -pi to pi."""
    return run(OPS["atan2"], [y, x], backend, accuracy)


def add(x: Any, y: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """x + y."""
    return run(OPS["add"], [x, y], backend, accuracy)


def subtract(x: Any, y: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """x - y."""
    return run(OPS["subtract"], [x, y], backend, accuracy)


def multiply(x: Any, y: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """x * y."""
    return run(OPS["multiply"], [x, y], backend, accuracy)


def divide(x: Any, y: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """x / y."""
    return run(OPS["divide"], [x, y], backend, accuracy)
