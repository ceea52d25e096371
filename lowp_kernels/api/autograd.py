"""Gradients of interpolation. Importing this imports torch."""

from collections.abc import Callable
from typing import Any

import torch

Linear = Callable[[torch.Tensor], torch.Tensor]


class LinearMap(torch.autograd.Function):
    """A linear map with its transpose. Each is the other's gradient, so any order works."""

    @staticmethod
    def forward(x: torch.Tensor, apply: Linear, transpose: Linear) -> torch.Tensor:
        # Detached, the result is no view to autograd, so the caller may change it in place.
        return apply(x.detach()).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, ctx.linear, ctx.transpose = inputs

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: None) -> torch.Tensor:
        return differentiable(tangent, ctx.linear, ctx.transpose)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return differentiable(grad, ctx.transpose, ctx.linear), None, None


def differentiable(x: torch.Tensor, apply: Linear, transpose: Linear) -> torch.Tensor:
    return LinearMap.apply(x, apply, transpose)  # type: ignore[no-untyped-call]
