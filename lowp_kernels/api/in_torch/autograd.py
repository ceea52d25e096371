"""Our ops in eager autograd, and under torch.func, which a registered operator does not serve."""

from typing import Any

import torch

from lowp_kernels.api.in_torch.batching import batched
from lowp_kernels.api.in_torch.gradients import gradients
from lowp_kernels.api.in_torch.invocation import POOL, Invocation
from lowp_kernels.plugin._backend import UnsupportedError

_LINEAR = ("interpolate", "interpolate_backward")


def keep(ctx: Any, call: Invocation, output: Any) -> None:
    """Saves what `backward` needs. A rule that reads only shapes gets no data, which frees it."""
    needs_data = call.name not in (*_LINEAR, POOL, "cast", "add", "subtract", "sum", "mean")
    ctx.save_for_backward(*call.operands * needs_data, *output[1:] if call.name == POOL else ())
    hollow = [x.new_empty(()).expand(x.shape) for x in call.operands if not needs_data]
    ctx.call = call.with_operands(hollow)


def backward(ctx: Any, grad: torch.Tensor, wanted: Any) -> tuple[Any, ...]:
    """One entry for each operand and option, for the backend and for the accuracy."""
    call = ctx.call.with_operands([*ctx.call.operands, *ctx.saved_tensors])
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
        keep(ctx, Invocation.of(*inputs), output)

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
