"""The torch rules of the elementwise ops, made from their records in functions.py."""

from functools import partial

import torch
from torch import Tensor

from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.elementwise.definition import FAMILY
from lowp_kernels.ops.elementwise.functions import FUNCTIONS, Function, Partial
from lowp_kernels.ops.elementwise.slopes import gradient_by_slope
from lowp_kernels.ops.op import Op
from lowp_kernels.ops.torch_rules import Invocation, Rules, Run, Terms


def _gradient_by_partials(function: Function, call: Invocation, grad: Tensor) -> Terms:
    def terms(derivative: Partial) -> Tensor:
        if isinstance(derivative, int):
            return grad if derivative == 1 else derivative * grad.double()
        return derivative(grad.double(), *(x.double() for x in call.operands))

    return [partial(terms, derivative) for derivative in function.partials]


def _on_promoted_pair(name: str, run: Run, input: Tensor, other: Tensor) -> Tensor:
    dtype = torch.result_type(input, other)
    return run(name, input.to(dtype), other.to(dtype))


def _broadcast_result(call: Invocation) -> list[Tensor]:
    return [call.empty(shared.broadcast_shapes(*(x.shape for x in call.operands)))]


def _rules(function: Function, op: Op) -> Rules:
    names = [op.name] if function.torch_names is None else function.torch_names
    if len(op.operands) == 1:
        gradient = function.slope and partial(gradient_by_slope, function.slope)
        replacement = shared.forwarding_to(op.name)
    else:
        gradient = partial(_gradient_by_partials, function) if function.partials else None
        replacement = partial(_on_promoted_pair, op.name)
    reads_operands = bool(function.slope) or any(map(callable, function.partials))
    return Rules(
        op,
        empty_results=_broadcast_result,
        arrange=shared.keep_channels_last,
        gradient=gradient,
        reads_operand=lambda index, wanted: reads_operands,
        batch=shared.batch_elementwise,
        replaces=dict.fromkeys(names, replacement),
        composites=[name for name in names if hasattr(torch.nn.functional, name)],
        torch_saves_result=function.torch_saves_result,
    )


RULES = list(map(_rules, FUNCTIONS, FAMILY))
