"""The gradient of attention on tensors, for torch.py beside it.

A key that is masked, or whose score is minus infinity, takes no part in that query's result. Its
weight of zero would not keep it out of the gradient, since 0 · NaN is NaN. So such terms are
selected away, and never multiplied away.

Here a *score* is query · key · scale, plus the mask, and the *weights* are the scores' softmax.
`run` calls one of our exact ops by name, and `of_x` is the gradient with respect to x.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from lowp_kernels.ops.torch_rules import Invocation, Run, Terms

_QUERIES = 256
"""How many queries go at a time, so that memory grows with the sequence and not with its square."""


class _ChunkTerms(NamedTuple):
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


def _weights(run: Run, scores: Tensor, takes_part: Tensor) -> Tensor:
    """Take the softmax of float64 scores in float32. A query with no key has only zeros."""
    top = scores.detach().amax(-1, keepdim=True)
    shifted = torch.where(top != -math.inf, scores - top, 0)
    return torch.where(takes_part, run("softmax", shifted.float()), 0)


def _of_value(run: Run, weights: Tensor, takes_part: Tensor, grad: Tensor) -> Tensor:
    """Compute weights.T @ grad. An infinity or NaN in `grad` spoils only its own query's keys."""
    is_special = ~grad.isfinite()
    is_spoiled_key = (takes_part & is_special.any(-1, keepdim=True)).any(-2).unsqueeze(-1)
    is_spoiled = is_spoiled_key & is_special.any(-2, keepdim=True)
    return torch.where(is_spoiled, math.nan, run("matmul", weights.mT, _finite_part(grad)))


def _terms(call: Invocation, grad: Tensor, scale: float, rows: slice) -> _ChunkTerms:
    """Compute what the queries of these rows add to each gradient."""
    (query, key, value, _), run = call.operands, call.run
    query, grad = query[..., rows, :], grad[..., rows, :]
    added = _added_to_scores(call, rows)
    if added is not None:
        # Padding is cleared first, which also keeps it out of second derivatives.
        is_unmasked = added != -math.inf
        query, grad = (torch.where(is_unmasked.any(-1, keepdim=True), x, 0) for x in (query, grad))
        key, value = (torch.where(is_unmasked.any(-2).unsqueeze(-1), x, 0) for x in (key, value))
    scores = run("matmul", query, key.mT, dtype="float32").double() * scale
    if added is not None:
        scores = torch.where(is_unmasked, scores + added, -math.inf)
    takes_part = scores != -math.inf
    weights = _weights(run, scores, takes_part)
    of_weights = torch.where(takes_part, run("matmul", grad, value.mT, dtype="float32"), 0)
    # Softmax's gradient is w * g - w * sum(w * g). The two cancel, so they are kept in float64.
    weighted = weights * of_weights.double()
    of_scores = (weighted - weights * run("sum", weighted, -1, keepdims=True)).float()
    of_scores = torch.where(takes_part, of_scores, 0)
    # Where a query or key that is not finite does take part, `of_scores` is NaN already.
    return _ChunkTerms(
        of_query=run("matmul", of_scores, _finite_part(key)).double(),
        of_key=run("matmul", of_scores.mT, _finite_part(query)).double(),
        of_value=_of_value(run, weights, takes_part, grad).double(),
        of_scores=of_scores,
    )


def attention_gradient(call: Invocation, grad: Tensor) -> Terms:
    """Give a function for the gradient of each of the query, the key, the value and the mask.

    The caller runs those that it needs, and sums each result over its operand's broadcast axes.
    """
    query, key, *_ = call.operands
    scale = call.options["scale"]
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    if grad.numel() == 0 or key.shape[-2] == 0:
        return [partial(torch.zeros_like, x) for x in call.operands]
    count = (query.shape[-2] + _QUERIES - 1) // _QUERIES
    chunks = [slice(index * _QUERIES, (index + 1) * _QUERIES) for index in range(count)]

    @cache
    def of_operands() -> list[Tensor]:
        of_query = []
        of_key = of_value = grad.new_zeros((), dtype=torch.float64)
        for rows in chunks:
            terms = _terms(call, grad, scale, rows)
            of_query.append(terms.of_query)
            of_key, of_value = of_key + terms.of_key, of_value + terms.of_value
        return [torch.cat(of_query, -2) * scale, of_key * scale, of_value]

    def of_mask() -> Tensor:
        """Compute the mask's terms, which alone need memory for every score at once."""
        return torch.cat([_terms(call, grad, scale, rows).of_scores for rows in chunks], -2)

    return lambda: of_operands()[0], lambda: of_operands()[1], lambda: of_operands()[2], of_mask
