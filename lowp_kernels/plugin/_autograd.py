"""Gradients of interpolation. Importing this imports torch."""

from collections.abc import Callable
from typing import Any

import torch

Linear = Callable[[torch.Tensor], torch.Tensor]


class LinearMap(torch.autograd.Function):
    """A linear map with its transpose. Each is the other's gradient, so any order works."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, apply: Linear, transpose: Linear) -> torch.Tensor:
        ctx.maps = transpose, apply
        # Detached, the result is no view to autograd, so the caller may change it in place.
        return apply(x.detach()).detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return differentiable(grad, *ctx.maps), None, None


def differentiable(x: torch.Tensor, apply: Linear, transpose: Linear) -> torch.Tensor:
    return LinearMap.apply(x, apply, transpose)  # type: ignore[no-untyped-call]
