"""The gradient of attention.

A key that is masked, or whose score is minus infinity, takes no part in that query's result. Its
weight of zero would not keep it out of the gradient, since 0 · NaN is NaN. So such terms are
selected away, and never multiplied away.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowp_kernels.api import layers, reductions
from lowp_kernels.api.in_torch.invocation import Invocation

_QUERIES = 256
"""How many queries go at a time, so that memory grows with the sequence and not with its square."""


class _Terms(NamedTuple):
    """What some queries add to each gradient, before the scale and the sums over broadcast axes."""

    of_query: Tensor
    of_key: Tensor
    of_value: Tensor
    of_scores: Tensor


def _added_to_scores(call: Invocation, rows: slice) -> Tensor | None:
    """Join the mask and `is_causal` for these queries. It is minus infinity at a masked key."""
    query, key, _, mask = call.operands
    if mask is not None:
        mask = mask.expand(*mask.shape[:-2], query.shape[-2], key.shape[-2])[..., rows, :]
        mask = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask
    if call.options["is_causal"]:
        query_places, key_places = (
            torch.arange(x.shape[-2], device=x.device) for x in (query, key)
        )
        is_past = query_places[rows, None] >= key_places
        mask = torch.where(is_past, 0.0 if mask is None else mask, -math.inf)
    return mask


def _finite_part(x: Tensor) -> Tensor:
    """Convert to float32, with zero in place of each infinity and NaN."""
    return torch.where(x.isfinite(), x, 0).float()


def _weights(scores: Tensor, takes_part: Tensor) -> Tensor:
    """Take the softmax of float64 scores in float32. A query with no key has only zeros."""
    top = scores.detach().amax(-1, keepdim=True)
    shifted = torch.where(top != -math.inf, scores - top, 0)
    return torch.where(takes_part, layers.softmax(shifted.float()), 0)


def _of_value(weights: Tensor, takes_part: Tensor, grad: Tensor) -> Tensor:
    """Compute weights.T @ grad. An infinity or NaN in `grad` spoils only its own query's keys."""
    is_special = ~grad.isfinite()
    is_spoiled_key = (takes_part & is_special.any(-1, keepdim=True)).any(-2).unsqueeze(-1)
    is_spoiled = is_spoiled_key & is_special.any(-2, keepdim=True)
    return torch.where(is_spoiled, math.nan, layers.matmul(weights.mT, _finite_part(grad)))


def _terms(call: Invocation, grad: Tensor, scale: float, rows: slice) -> _Terms:
    query, key, value, _ = call.operands
    query, grad, added = query[..., rows, :], grad[..., rows, :], _added_to_scores(call, rows)
    if added is not None:
        # Padding is cleared first, which also keeps it out of second derivatives.
        is_unmasked = added != -math.inf
        query, grad = (torch.where(is_unmasked.any(-1, keepdim=True), x, 0) for x in (query, grad))
        key, value = (torch.where(is_unmasked.any(-2).unsqueeze(-1), x, 0) for x in (key, value))
    scores = layers.matmul(query, key.mT, dtype="float32").double() * scale
    if added is not None:
        scores = torch.where(is_unmasked, scores + added, -math.inf)
    takes_part = scores != -math.inf
    weights = _weights(scores, takes_part)
    of_weights = torch.where(takes_part, layers.matmul(grad, value.mT, dtype="float32"), 0)
    weighted = weights * of_weights.double()
    of_scores = (weighted - weights * reductions.sum(weighted, -1, keepdims=True)).float()
    of_scores = torch.where(takes_part, of_scores, 0)
    # Where a query or key that is not finite does take part, `of_scores` is NaN already.
    return _Terms(
        of_query=layers.matmul(of_scores, _finite_part(key)).double(),
        of_key=layers.matmul(of_scores.mT, _finite_part(query)).double(),
        of_value=_of_value(weights, takes_part, grad).double(),
        of_scores=of_scores,
    )


def _attention(call: Invocation, grad: Tensor) -> Any:
    query, key, *_ = call.operands
    scale = call.options["scale"]
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    if grad.numel() == 0 or key.shape[-2] == 0:
        return [lambda x=x: torch.zeros_like(x) for x in call.operands]
    count = (query.shape[-2] + _QUERIES - 1) // _QUERIES
    chunks = [slice(index * _QUERIES, (index + 1) * _QUERIES) for index in range(count)]

    @cache
    def of_operands() -> list[Any]:
        of_query, of_key, of_value = [], 0, 0
        for rows in chunks:
            terms: Any = _terms(call, grad, scale, rows)
            of_query.append(terms.of_query)
            of_key, of_value = of_key + terms.of_key, of_value + terms.of_value
        return [torch.cat(of_query, -2) * scale, of_key * scale, of_value]

    def of_mask() -> Tensor:
        """Only this one needs memory for every score at once."""
        return torch.cat([_terms(call, grad, scale, rows).of_scores for rows in chunks], -2)

    return *(lambda index=index: of_operands()[index] for index in range(3)), of_mask


RULES: dict[str, Any] = {"attention": _attention}
