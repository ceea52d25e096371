"""`SlopeMath`, the functions with which an elementwise op's derivative is written."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lowp_kernels.ops.torch_rules import Invocation, Run, Terms

EXP_LIMIT = 800
"""Beyond this, e^x is zero or infinite even in float64."""


@dataclass(frozen=True)
class SlopeMath:
    """Math on float64 tensors by our exact ops, whose bits are the same on every machine."""

    run: Run
    dtype: torch.dtype = torch.float32
    """The format in which a transcendental function is evaluated."""

    def of(self, name: str, x: Tensor) -> Tensor:
        """Evaluate our op of this name at an x that `dtype` holds exactly."""
        return self.run(name, x.to(self.dtype)).double()

    def exp(self, x: Tensor) -> Tensor:
        """Evaluate e^x to the precision of `dtype`, even where x has more digits than that."""
        x = x.clamp(-EXP_LIMIT, EXP_LIMIT)
        high = x.to(self.dtype)
        return self.of("exp", high) * (1 + (x - high))

    def logistic(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Evaluate the logistic function and its slope, with no cancellation in either tail."""
        small = self.exp(torch.where(x < 0, x, -x))
        return torch.where(x < 0, small, 1) / (1 + small), small / ((1 + small) * (1 + small))


def gradient_by_slope(
    slope: Callable[[Tensor, SlopeMath], Tensor], call: Invocation, grad: Tensor
) -> Terms:
    """Give the gradient of a function of one operand, whose slope takes x in float64."""
    (x,) = call.operands
    exactly = SlopeMath(call.run, torch.float64 if x.dtype == torch.float64 else torch.float32)
    return [lambda: grad.double() * slope(x.double(), exactly)]
