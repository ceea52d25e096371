"""The backward pass of a torch function, run in the same way by a kernel and by its reference.

A *cotangent* is the gradient that reaches one of the function's results.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.trees import float_format

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_CHUNK = 1 << 15
"""Values are drawn this many at a time, so that they stay in cache."""


def cotangent(number: int, result: "Tensor", dtype: "torch.dtype | None" = None) -> "Tensor":
    """Make the cotangent of the result with this number, in its format or in `dtype`.

    Its values are random, triangular with a variance of 1, and the same on every machine.
    """
    import torch

    generator = np.random.PCG64(number + 1)
    rounded = torch.empty(math.prod(result.shape), dtype=dtype or result.dtype, device="cpu")
    for part in rounded.split(_CHUNK):  # type: ignore[no-untyped-call]
        low, high = (
            generator.random_raw(len(part)).astype("<u8", copy=False).view("<u4").reshape(-1, 2).T
        )
        # The difference of two uniform numbers in [0, 1) is triangular, with a variance of 1/6.
        values = np.subtract(high, low, dtype=np.float64) * (math.sqrt(6) / 2**32)
        part.copy_(torch.from_numpy(values))
    return rounded.reshape(result.shape).to(result.device)


def as_variables(operands: Iterable[Any]) -> list[Any]:
    """View each tensor of floats as a new leaf of autograd, and leave the other operands."""
    return [x.detach().requires_grad_() if float_format(x) else x for x in operands]


def has_gradient(result: Any) -> bool:
    return is_tensor(result) and result.requires_grad


def gradients(
    pairs: Sequence[tuple["Tensor", "Tensor"]], variables: Iterable["Tensor"]
) -> tuple["Tensor", ...]:
    """Compute the variables' gradients from pairs of a result and its cotangent.

    The gradient of a variable which no result uses is zero.
    """
    import torch

    results, cotangents = zip(*pairs, strict=True)
    wanted = [x for x in variables if x.requires_grad]
    return torch.autograd.grad(
        results, wanted, cotangents, materialize_grads=True, allow_unused=True
    )
