"""The torch rules of softmax, log-softmax and log-sum-exp.

Gradients use our exact ops and float64 arithmetic, so that their bits are the same on any machine.
The caller rounds them once to the format of x. `replaces` names the torch functions that
`lk.exact()` redirects.
"""

from functools import partial

import torch
from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.reductions import torch as reductions
from lowp_kernels.ops.steps import ExactMath
from lowp_kernels.ops.torch_rules import INTEGERS, Invocation, OurOp, Rules


def _logsumexp_terms(call: Invocation, x: Tensor, grad: Tensor) -> Tensor:
    axes = reductions.reduced_axes(call)
    largest = x.amax(axes, keepdim=True) if axes else x
    # The shift cancels in the quotient, so it needs no gradient. `ExactMath` uses our own exp.
    powers = ExactMath(torch, call.run).exp(x.double() - largest.detach())
    return grad / reductions.in_float64(call.run, "sum", powers, axes) * powers


def _as_torch(
    ours: OurOp, input: Tensor, dim: int, dtype: torch.dtype | None = None, _stacklevel: int = 3
) -> Tensor:
    """Stand in for torch's function, whose form in torch.nn.functional passes `_stacklevel`."""
    return ours(reductions.converted(input, dtype), dim)


# torch's gradient reads only the result, so a program may overwrite x. Our gradient reads x, and
# `torch_saves_result` gets it a copy.
_along_one_axis = partial(
    Rules, options={"axis": INTEGERS}, batch=reductions.batch_along_axes, torch_saves_result=True
)

RULES = [
    _along_one_axis(
        BUILT_IN["softmax"],
        gradient=shared.by_backward_op,
        replaces={"softmax": _as_torch},
        composites=["softmin"],  # Its Python code calls softmax, which is redirected there too.
    ),
    _along_one_axis(
        BUILT_IN["log_softmax"], gradient=shared.by_backward_op, replaces={"log_softmax": _as_torch}
    ),
    Rules(
        BUILT_IN["logsumexp"],
        reductions.AXIS_OPTIONS,
        gradient=partial(reductions.reduction_gradient, _logsumexp_terms),
        batch=reductions.batch_along_axes,
        replaces={"logsumexp": reductions.reduce_as_torch},
    ),
    *(shared.backward_rules(name, {"axis": INTEGERS}) for name in ("softmax", "log_softmax")),
]
