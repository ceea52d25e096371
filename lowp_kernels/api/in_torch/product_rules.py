"""The gradients of matmul and linear."""

from typing import Any

import torch
from torch import Tensor

from lowp_kernels.api import layers
from lowp_kernels.api.in_torch.invocation import Invocation


def _product(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """left @ right, summed over the batch axes that `like` lacks, rounded once to its format."""
    if left.dtype != right.dtype:
        left, right = left.float(), right.float()
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])  # type: ignore[no-untyped-call]
    own = (1,) * (len(batch) + 2 - like.ndim) + like.shape[:-2]
    summed = [axis for axis, size in enumerate(own) if size == 1]
    places = [*range(-len(summed) - 1, -1)]

    def folded(x: Tensor) -> Tensor:
        """The summed axes join the last."""
        return x.expand(*batch, *x.shape[-2:]).movedim(summed, places).flatten(-len(summed) - 1)

    return layers.matmul(folded(left), folded(right.mT).mT, dtype=like.dtype).reshape(like.shape)


def _matmul(call: Invocation, grad: Tensor) -> Any:
    x, y = call.operands[:2]
    y = y.mT if call.name == "linear" else y
    a, b = x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
    g = grad.unsqueeze(-1) if y.ndim == 1 else grad
    g = g.unsqueeze(-2) if x.ndim == 1 else g

    def of_second() -> Tensor:
        return (
            _product(g.mT, a, b.mT)
            if call.name == "linear"
            else _product(a.mT, g, b).reshape(y.shape)
        )

    return lambda: _product(g, b.mT, a).reshape(x.shape), of_second, lambda: grad


RULES: dict[str, Any] = {"matmul": _matmul, "linear": _matmul}
