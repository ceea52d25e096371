"""The torch peer's math functions and arithmetic. torch has none of them in float8."""

from collections.abc import Callable

import torch

from lowp_kernels.plugin import BUILT_IN, Backend

_NAMES = (
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt"),
    *("sin", "cos", "tan", "atan", "tanh", "erf", "sigmoid", "atan2"),
    *("add", "subtract", "multiply", "divide"),
)


def _kernel(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Wrap a function of torch's, which has no signature that `Backend.kernel` could read."""
    return lambda *operands: function(*operands)


def register(backend: Backend) -> None:
    for name in _NAMES:
        dtypes = ["bfloat16", "float16", "float32", "float64"]
        backend.kernel(BUILT_IN[name], dtypes=dtypes)(_kernel(getattr(torch, name)))
