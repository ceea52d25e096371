"""What torch needs to trace and differentiate a fractional max pool."""

from itertools import product

import torch
from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.arguments import per_axis
from lowp_kernels.ops.torch_rules import Invocation, Rules, Terms


def _empty_results(call: Invocation) -> list[Tensor]:
    """Make the values and the winners' indices, both empty, for tracing a graph."""
    shape = *call.operands[0].shape[:2], *per_axis(call.options["output_size"], 2)
    return [call.empty(shape), call.empty(shape, "int64")]


def _gradient(call: Invocation, grad: Tensor, indices_grad: object) -> Terms:
    """Send each result's gradient to the winner of its window, and sum them exactly.

    The winner is the largest element. Windows start at least a pixel apart, so results that are
    `height` rows or `width` columns apart never share a winner. Each set of results so spaced is
    thus scattered with no collision, into a tensor of its own in `planes`, and those are summed.
    """
    (x,), (indices,) = call.operands, call.saved_results
    height, width = per_axis(call.options["kernel_size"], 2)
    zeros, planes = grad.new_zeros(x.shape).flatten(2), []
    for row, column in product(range(height), range(width)):
        apart = ..., slice(row, None, height), slice(column, None, width)
        planes.append(zeros.scatter(2, indices[apart].flatten(2), grad[apart].flatten(2)))
    return [lambda: call.run("sum", torch.stack(planes), 0).reshape(x.shape)]


RULES = [
    Rules(
        BUILT_IN["fractional_max_pool2d"],
        {
            "kernel_size": shared.INTEGERS,
            "output_size": shared.INTEGERS,
            "samples": shared.ARRAY,
            "return_indices": shared.FLAG,
        },
        returns="(Tensor, Tensor)",
        empty_results=_empty_results,
        arrange=shared.keep_channels_last,
        gradient=_gradient,
        reads_operand=shared.reads_no_operand,
        saved_results=(1,),  # The gradient reads only the indices, which are result 1.
        more_results_flag="return_indices",  # It is set when torch records, to get those indices.
    )
]
