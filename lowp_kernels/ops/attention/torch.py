"""The torch rules of attention: what graphs, autograd, vmap and `lk.exact()` need to know of it."""

from collections.abc import Sequence

from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.attention.gradient import attention_gradient
from lowp_kernels.ops.torch_rules import Invocation, OurOp, Rules


def _empty_result(call: Invocation) -> list[Tensor]:
    """Make a result with the right shape and no values, for tracing a graph."""
    query, key, value = (x.shape for x in call.operands[:3])
    batch = shared.broadcast_shapes(query[:-2], key[:-2], value[:-2])
    return [call.empty((*batch, *query[-2:-1], *value[-1:]))]


def _batch(call: Invocation, are_batched: Sequence[bool]) -> Tensor:
    """Run a vmap in one call. The query always gets the batch axis, as a mask may not add one."""
    query, *others = call.operands
    if not are_batched[0]:
        size = call.operands[are_batched.index(True)].shape[0]
        query = query.expand(size, *query.shape)
    return call.again(*shared.aligned([query, *others], [True, *are_batched[1:]]))


def _as_torch(
    ours: OurOp,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Stand in for torch's function by `ours`. ValueError gives the reason why it cannot."""
    if dropout_p:
        raise ValueError("it has dropout")
    if enable_gqa:  # Groups of query heads share each head of the keys and values.
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    return ours(query, key, value, attn_mask, is_causal=is_causal, scale=scale)


RULES = [
    Rules(
        BUILT_IN["attention"],
        {"is_causal": shared.FLAG, "scale": shared.REAL},
        empty_results=_empty_result,
        gradient=attention_gradient,
        batch=_batch,
        replaces={"scaled_dot_product_attention": _as_torch},
        composites=["multi_head_attention_forward"],  # It calls the function above.
        autocast_narrows=True,  # Under autocast, torch's function narrows its operands.
        torch_picks_strides=True,  # torch's result may not be contiguous.
    )
]
