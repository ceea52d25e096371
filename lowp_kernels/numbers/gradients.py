"""The backward pass of a torch function, from gradients of its results that are always the same."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.trees import float_format


def cotangent(number: int, result: Any, dtype: Any = None) -> Any:
    """The gradient that reaches the result of this number, rounded to its format or to `dtype`.

    It is triangular with a variance of 1, and has the same bits on every machine.
    """
    import torch

    bits = np.random.PCG64(number + 1).random_raw(math.prod(result.shape))
    values = ((bits >> 32).astype(np.float64) - (bits & 0xFFFFFFFF)) * (math.sqrt(6) / 2**32)
    return (
        torch.from_numpy(values).to(dtype or result.dtype).reshape(result.shape).to(result.device)
    )


def as_variables(operands: Iterable[Any]) -> list[Any]:
    """The same memory, with each tensor of floats as a new leaf of autograd."""
    return [x.detach().requires_grad_() if float_format(x) else x for x in operands]


def has_gradient(result: Any) -> bool:
    return is_tensor(result) and result.requires_grad


def gradients(pairs: Sequence[tuple[Any, Any]], variables: Iterable[Any]) -> tuple[Any, ...]:
    """`pairs` has each result with its cotangent. An unused variable's gradient is zero."""
    import torch

    results, given = zip(*pairs, strict=True)
    wanted = [x for x in variables if x.requires_grad]
    return torch.autograd.grad(results, wanted, given, materialize_grads=True, allow_unused=True)
