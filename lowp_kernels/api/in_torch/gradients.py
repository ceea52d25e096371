"""The gradient of each op. docs/pytorch.md says which are exact, and bounds the others.

A rule takes the call and the result's gradient, and gives for each operand a function that computes
its terms. Those are summed over broadcast axes and rounded once. Rules use only our exact ops and
float64 arithmetic, so their bits depend on no thread count or machine.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from lowp_kernels.api import general, reductions
from lowp_kernels.api.in_torch import (
    attention_rules,
    elementwise_rules,
    image_rules,
    product_rules,
    row_rules,
)
from lowp_kernels.api.in_torch.invocation import Invocation

Rule = Callable[[Invocation, Tensor], Sequence[Callable[[], Tensor]]]

RULES: dict[str, Rule] = {
    **elementwise_rules.RULES,
    **row_rules.RULES,
    **product_rules.RULES,
    **attention_rules.RULES,
    **image_rules.RULES,
}


def _fitted(terms: Tensor, operand: Tensor) -> Tensor:
    sizes = zip(terms.shape, (1,) * (terms.ndim - operand.ndim) + operand.shape, strict=True)
    if axes := tuple(axis for axis, (found, due) in enumerate(sizes) if due == 1 and found != 1):
        terms = reductions.sum(terms, axes, dtype=operand.dtype)
    elif terms.dtype != operand.dtype:
        terms = general.cast(terms, operand.dtype)
    return terms.reshape(operand.shape).to(operand.device)


def gradients(call: Invocation, grad: Tensor, wanted: Sequence[bool]) -> list[Any]:
    each = zip(RULES[call.name](call, grad), call.operands, wanted, strict=False)
    return [_fitted(terms(), operand) if is_wanted else None for terms, operand, is_wanted in each]
