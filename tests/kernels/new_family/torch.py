"""The torch rules of `peaks`. Its results' shapes come from its definition."""

import torch

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops.torch_rules import REAL, Rules, batch_rows


def _gradient(call, raised_grad, largest_grad):
    (x,), (largest,) = call.operands, call.saved_results
    of_raised = torch.where(x > call.options["pivot"], raised_grad.double(), 0)
    of_largest = torch.where(x == largest[..., None], largest_grad.double()[..., None], 0)
    return [lambda: of_raised + of_largest]


RULES = [
    Rules(
        BUILT_IN["peaks"],
        {"pivot": REAL},
        returns="(Tensor, Tensor)",
        gradient=_gradient,
        saved_results=(1,),
        batch=batch_rows,
        replaces={"clamp_min": lambda ours, input, min: ours(input, min)[0]},
    )
]
