"""The gradients of the elementwise ops."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowp_kernels.api import elementwise, layers
from lowp_kernels.api.in_torch.invocation import Invocation

Slope = Callable[[Tensor, torch.dtype], Tensor]
"""Of x in float64, and of the format in which to evaluate a transcendental function."""

_PEAK, _LINEAR, _CUBIC = 1 / math.sqrt(2 * math.pi), math.sqrt(8 / math.pi), 0.044715


def power(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """e^x, to the precision of `dtype`, though x has more digits."""
    x = x.clamp(-800, 800)
    high = x.to(dtype)
    return elementwise.exp(high).double() * (1 + (x - high))


def _gates(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The logistic function, and its slope."""
    small = power(torch.where(x < 0, x, -x), dtype)
    return torch.where(x < 0, small, 1) / (1 + small), small / ((1 + small) * (1 + small))


def _silu(x: Tensor, dtype: torch.dtype) -> Tensor:
    gate, slope = _gates(x, dtype)
    return gate + x.clamp(-800, 800) * slope


def _gelu_tanh(x: Tensor, dtype: torch.dtype) -> Tensor:
    x = x.clamp(-20, 20)
    gate, slope = _gates(_LINEAR * x * (1 + _CUBIC * x * x), dtype)
    return gate + x * slope * _LINEAR * (1 + 3 * _CUBIC * x * x)


def _gelu(x: Tensor, dtype: torch.dtype) -> Tensor:
    x = x.clamp(-20, 20)
    rise, is_tiny = x * _PEAK * power(x * x * -0.5), x.abs() < 2.0**-12
    gate = layers.gelu(x.float()).double() / torch.where(is_tiny, 1, x)
    return torch.where(is_tiny, 0.5 + rise, gate) + rise


def _tan(x: Tensor, dtype: torch.dtype) -> Tensor:
    tangent = elementwise.tan(x.to(dtype)).double()
    return 1 + tangent * tangent


_SLOPES: dict[str, Slope] = {
    "exp": power,
    "expm1": power,
    "log": lambda x, _: 1 / x,
    "log1p": lambda x, _: 1 / (1 + x),
    "sqrt": lambda x, dtype: 0.5 / elementwise.sqrt(x.to(dtype)).double(),
    "sin": lambda x, dtype: elementwise.cos(x.to(dtype)).double(),
    "cos": lambda x, dtype: -elementwise.sin(x.to(dtype)).double(),
    "tan": _tan,
    "atan": lambda x, _: 1 / (1 + x * x),
    "tanh": lambda x, dtype: 4 * _gates(2 * x, dtype)[1],
    "erf": lambda x, dtype: 2 / math.sqrt(math.pi) * power(-x * x, dtype),
    "sigmoid": lambda x, dtype: _gates(x, dtype)[1],
    "silu": _silu,
    "gelu": _gelu,
}


def _of_one(call: Invocation, grad: Tensor) -> Any:
    (x,), is_tanh = call.operands, call.options.get("approximate") == "tanh"
    slope = _gelu_tanh if is_tanh else _SLOPES[call.name]
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    return [lambda: grad.double() * slope(x.double(), dtype)]


def _of_two(call: Invocation, grad: Tensor) -> Any:
    g, (a, b) = grad.double(), (x.double() for x in call.operands)
    if call.name == "multiply":
        return lambda: g * b, lambda: g * a
    if call.name == "divide":
        return lambda: g / b, lambda: -(g / b) * (a / b)
    return lambda: g * b / (a * a + b * b), lambda: -g * a / (a * a + b * b)


RULES: dict[str, Any] = {
    **dict.fromkeys(_SLOPES, _of_one),
    **dict.fromkeys(["multiply", "divide", "atan2"], _of_two),
    "add": lambda call, grad: [lambda: grad] * 2,
    "subtract": lambda call, grad: (lambda: grad, lambda: -grad.double()),
    "cast": lambda call, grad: [lambda: grad],
}
