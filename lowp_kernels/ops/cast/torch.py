"""The torch rules of a cast: what graphs, autograd and vmap need to know of it."""

from collections.abc import Sequence

from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.torch_rules import Invocation, Rules


def _batch(call: Invocation, are_batched: Sequence[bool]) -> Tensor | None:
    """Run a vmap in one call, or give None to ask for one call on each sample.

    Stochastic rounding needs separate calls, as an element's noise depends on its index.
    """
    is_stochastic = str(call.options["rounding"]).strip().lower() == "stochastic"
    return None if is_stochastic else call.again(*call.operands)


RULES = [
    Rules(
        BUILT_IN["cast"],
        {
            # The type of each option in the schema of torch's operator.
            "dtype": shared.FORMAT,
            "rounding": shared.TEXT,
            "saturate": shared.FLAG,
            "noise": shared.ARRAY,
            "seed": shared.INTEGER,
        },
        empty_results=lambda call: [call.empty(call.operands[0].shape, call.options["dtype"])],
        arrange=shared.keep_channels_last,
        # Each operand's gradient is given as a function, to be called only if it is wanted. Here it
        # passes straight through, so x need not be saved for it.
        gradient=lambda call, grad: [lambda: grad],
        reads_operand=shared.reads_no_operand,
        batch=_batch,
    )
]
