"""The gradients of matmul, linear and attention."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from lowp_kernels.api import layers, reductions
from lowp_kernels.api.in_torch.invocation import Invocation

_QUERIES = 256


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


def _shares(call: Invocation, scale: float, rows: slice) -> Tensor:
    query, key, _, mask = call.operands
    scores = layers.matmul(query[..., rows, :], key.mT, dtype="float32").double() * scale
    if mask is not None:
        mask = mask.expand(*mask.shape[:-2], query.shape[-2], key.shape[-2])[..., rows, :]
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    if call.options["is_causal"]:
        places = (torch.arange(x.shape[-2], device=x.device) for x in (query, key))
        scores = torch.where(next(places)[rows, None] >= next(places), scores, -math.inf)
    top = scores.detach().amax(-1, keepdim=True)
    has_key = top != -math.inf
    return layers.softmax(torch.where(has_key, scores - top, 0).float()) * has_key


def _attention(call: Invocation, grad: Tensor) -> Any:
    """A few queries at a time, so that memory grows with the sequence, unless a mask needs more."""
    query, key, value, _ = call.operands
    scale = call.options["scale"]
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    if grad.numel() == 0 or key.shape[-2] == 0:
        return [lambda x=x: torch.zeros_like(x) for x in call.operands]

    @cache
    def all_terms(with_mask: bool = False) -> list[Any]:
        of_query, of_mask, of_key, of_value = [], [], 0, 0
        for part in range((query.shape[-2] + _QUERIES - 1) // _QUERIES):
            rows = slice(part * _QUERIES, (part + 1) * _QUERIES)
            shares, g = _shares(call, scale, rows), grad[..., rows, :]
            of_shares = layers.matmul(g, value.mT, dtype="float32").double()
            weighted = shares * of_shares
            of_scores = (weighted - shares * reductions.sum(weighted, -1, keepdims=True)).float()
            of_mask += [of_scores] * with_mask
            of_query.append(layers.matmul(of_scores, key.float()).double())
            of_key = of_key + layers.matmul(of_scores.mT, query[..., rows, :].float()).double()
            of_value = of_value + layers.matmul(shares.mT, g.float()).double()
        return [torch.cat(of_query, -2) * scale, of_key * scale, of_value, of_mask]

    return *(lambda n=n: all_terms()[n] for n in range(3)), lambda: torch.cat(
        all_terms(True)[3], -2
    )


RULES: dict[str, Any] = {"matmul": _matmul, "linear": _matmul, "attention": _attention}
