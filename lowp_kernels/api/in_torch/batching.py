"""Each op under vmap. An exact result is the same however its samples are batched."""

from collections.abc import Sequence
from typing import Any

import torch

from lowp_kernels.api.in_torch.invocation import POOL, Invocation
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops.arguments import validate_axes


def _aligned(size: int, operands: Sequence[Any], are_batched: Sequence[bool]) -> list[Any]:
    """With the batch axis in front of as many axes as the largest sample has."""
    pairs = list(zip(operands, are_batched, strict=True))
    rank = max(x.ndim - has for x, has in pairs if x is not None)
    return [x.unflatten(0, (size, *[1] * (rank + 1 - x.ndim))) if has else x for x, has in pairs]


def _matmul(call: Invocation, size: int, are_batched: Sequence[bool]) -> Any:
    a, b = call.operands
    is_row, is_column = (x.ndim - has == 1 for x, has in zip((a, b), are_batched, strict=True))
    matrices = a.unsqueeze(-2) if is_row else a, b.unsqueeze(-1) if is_column else b
    result = call.again(*_aligned(size, matrices, are_batched))
    result = result.squeeze(-2) if is_row else result
    return result.squeeze(-1) if is_column else result


def _at_once(call: Invocation, size: int, are_batched: Sequence[bool]) -> Any:
    """None if the op has no axis that could take this batch."""
    name, (x, *others) = call.name, call.operands
    if call.options.get("rounding") == "stochastic":
        return None  # Its noise goes by the index within a sample.
    if BUILT_IN[name].elementwise:
        return call.again(*_aligned(size, call.operands, are_batched))
    if name == "matmul":
        return _matmul(call, size, are_batched)
    if name == "attention":
        x = x if are_batched[0] else x.expand(size, *x.shape)
        return call.again(*_aligned(size, [x, *others], [True, *are_batched[1:]]))
    if any(are_batched[1:]) or x.ndim == 1 or name == POOL:
        return None
    if "axis" in call.options:
        axes = tuple(axis + 1 for axis in validate_axes(call.options["axis"], x.ndim - 1))
        return call.again(x, axis=axes if "keepdims" in call.options else axes[0])
    if name in ("layer_norm", "rms_norm", "linear"):
        return call.again(*call.operands)
    images = x.flatten(0, 1)
    given = call.options.get("input_size")
    more = {"input_size": (images.shape[0], *given[1:])} if given else {}
    return call.again(images, *others, **more).unflatten(0, x.shape[:2])


def batched(name: str, size: int, dims: Sequence[Any], flat: Sequence[Any]) -> tuple[Any, Any]:
    """The result and its batch axis, from what `Invocation.of` takes and the batch axis of each."""
    are_batched = [isinstance(dim, int) for dim in dims]
    flat = [
        x.movedim(d, 0) if has else x for x, d, has in zip(flat, dims, are_batched, strict=True)
    ]
    call = Invocation.of(name, *flat)
    result = _at_once(call, size, are_batched[: len(call.operands)])
    if result is not None:
        return result, 0
    pairs = list(zip(flat, are_batched, strict=True))
    calls = (Invocation.of(name, *(x[n] if has else x for x, has in pairs)) for n in range(size))
    results = [one.again(*one.operands) for one in calls]
    if name == POOL:
        return tuple(map(torch.stack, zip(*results, strict=True))), (0, 0)
    return torch.stack(results), 0
