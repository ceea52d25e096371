"""The torch rules of interpolation and of its transpose, which are each other's gradient.

`Rules` tell torch an op's option types, result shapes, gradient and batching. Both ops are linear,
so they have a forward mode, and their gradients read only the operand's shape.
"""

import math
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.arguments import per_axis, plain_sizes
from lowp_kernels.ops.torch_rules import Invocation, OurOp, Rules, Terms

_METHOD = {"mode": shared.TEXT, "align_corners": shared.FLAG, "antialias": shared.FLAG}


def _transpose(call: Invocation, name: str, grad: Tensor, **sizes: object) -> Terms:
    """Give the op of this name as the gradient, with the call's own method and backend."""
    method = {option: call.options[option] for option in _METHOD}
    choices = {"backend": call.backend, "accuracy": call.accuracy}
    return [partial(call.run, name, grad, **sizes, **method, **choices)]


def _forward_gradient(call: Invocation, grad: Tensor) -> Terms:
    # With `recompute_scale_factor`, the factor only chose the size, and the sizes give the step.
    factor = None if call.options["recompute_scale_factor"] else call.options["scale_factor"]
    shape = tuple(call.operands[0].shape)
    return _transpose(call, "interpolate_backward", grad, input_size=shape, scale_factor=factor)


def _backward_gradient(call: Invocation, grad: Tensor) -> Terms:
    factor = call.options["scale_factor"]
    size = tuple(call.operands[0].shape[2:]) if factor is None else None
    return _transpose(call, "interpolate", grad, size=size, scale_factor=factor)


def _forward_result(call: Invocation) -> list[Tensor]:
    """Make an empty result of the right shape, for tracing a graph."""
    (x,), size = call.operands, call.options["size"]
    if size is None:
        pairs = zip(x.shape[2:], per_axis(call.options["scale_factor"], x.ndim - 2), strict=True)
        # Under torch.compile n may be a symbol, and a whole factor then needs no symbolic floor.
        size = [
            n * int(factor) if factor % 1 == 0 else math.floor(n * factor) for n, factor in pairs
        ]
    return [call.empty((*x.shape[:2], *per_axis(size, x.ndim - 2)))]


def _batch_backward(call: Invocation, are_batched: Sequence[bool]) -> Tensor | None:
    """Join vmap's batch axis to the axis of images, which `input_size` must then count too."""
    images, *sizes = call.options["input_size"]
    input_size = call.operands[0].shape[0] * images, *sizes
    joined = call._replace(options={**call.options, "input_size": input_size})
    return shared.batch_images(joined, are_batched)


def _as_torch(
    ours: OurOp, input: Tensor, size: object = None, *arguments: object, **options: object
) -> Tensor:
    """Stand in for torch's `interpolate`, whose sizes may be given as tensors."""
    return ours(input, plain_sizes(size), *arguments, **options)


_linear_map = partial(
    Rules, arrange=shared.keep_channels_last, reads_operand=shared.reads_no_operand, is_linear=True
)

RULES = [
    _linear_map(
        BUILT_IN["interpolate"],
        {
            "size": shared.INTEGERS,
            "scale_factor": shared.REALS,
            "recompute_scale_factor": shared.FLAG,
            **_METHOD,
        },
        empty_results=_forward_result,
        gradient=_forward_gradient,
        batch=shared.batch_images,
        replaces={"interpolate": _as_torch},  # Under `lk.exact()`.
        torch_picks_strides=True,  # torch's result may not be contiguous, even if x is.
    ),
    _linear_map(
        BUILT_IN["interpolate_backward"],
        {"input_size": shared.INTEGERS, "scale_factor": shared.REALS, **_METHOD},
        empty_results=lambda call: [call.empty(call.options["input_size"])],
        gradient=_backward_gradient,
        batch=_batch_backward,
    ),
]
