"""Our ops in eager autograd, and under torch.func, which a registered operator does not serve."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch

from lowp_kernels.api.in_torch.batching import batched
from lowp_kernels.api.in_torch.gradients import gradients
from lowp_kernels.api.in_torch.invocation import POOL, Invocation
from lowp_kernels.plugin._backend import UnsupportedError

_LINEAR = ("interpolate", "interpolate_backward")


def _are_read(call: Invocation, wanted: Sequence[bool]) -> list[bool]:
    """Tell for each operand whether the wanted gradients depend on its values."""
    if call.name in ("matmul", "linear"):
        return [wanted[1], wanted[0], False][: len(call.operands)]
    reads_values = call.name not in (*_LINEAR, POOL, "cast", "add", "subtract", "sum", "mean")
    return [reads_values] * len(call.operands)


def keep(ctx: Any, call: Invocation, output: Any, wanted: Sequence[bool]) -> None:
    """Save what `backward` needs. `wanted` tells for each operand whether it needs a gradient.

    Of an operand whose values are not read, only the shape is kept. That frees its memory, and lets
    the caller overwrite it, as torch lets `x += frozen_layer(x)`.
    """
    saved, hollow = [], []
    for x, is_read in zip(call.operands, _are_read(call, wanted), strict=True):
        saved.append(x if is_read else None)
        hollow.append(None if is_read or x is None else x.new_zeros(()).expand(x.shape))
    ctx.save_for_backward(*saved, *output[1:] if call.name == POOL else ())
    ctx.call = call.with_operands(hollow)


def backward(ctx: Any, grad: torch.Tensor, wanted: Any) -> tuple[Any, ...]:
    """One entry for each operand and option, for the backend and for the accuracy."""
    pairs = zip_longest(ctx.saved_tensors, ctx.call.operands)
    call = ctx.call.with_operands(hollow if saved is None else saved for saved, hollow in pairs)
    found = gradients(call, grad, wanted)
    return (*found, *[None] * (len(wanted) - len(found)))


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(name: str, *flat: Any) -> Any:
        result = Invocation.of(name, *flat).run_kernel()
        # Detached, a result is no view to autograd, so the caller may change it in place.
        return tuple(x.detach() for x in result) if name == POOL else result.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        keep(ctx, Invocation.of(*inputs), output, ctx.needs_input_grad[1:])

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor, *_: Any) -> tuple[Any, ...]:
        return None, *backward(ctx, grad, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: torch.Tensor, *others: Any) -> Any:
        if ctx.call.name not in _LINEAR:
            raise UnsupportedError(
                f"an operand needs a gradient in forward mode, and {ctx.call.name} has one only in "
                "reverse mode"
            )
        return ctx.call.again(tangent)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], name: str, *flat: Any) -> tuple[Any, Any]:
        return batched(name, info.batch_size, in_dims[1:], flat)
