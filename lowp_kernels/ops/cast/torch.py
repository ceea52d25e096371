"""The torch rules of a cast."""

from collections.abc import Sequence

from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.torch_rules import Invocation, Rules


def _batch(call: Invocation, are_batched: Sequence[bool]) -> Tensor | None:
    """Leave stochastic rounding to one call for each sample, as its noise goes by the index."""
    is_stochastic = str(call.options["rounding"]).strip().lower() == "stochastic"
    return None if is_stochastic else call.again(*call.operands)


RULES = [
    Rules(
        BUILT_IN["cast"],
        {
            "dtype": shared.FORMAT,
            "rounding": shared.TEXT,
            "saturate": shared.FLAG,
            "noise": shared.ARRAY,
            "seed": shared.INTEGER,
        },
        empty_results=lambda call: [call.empty(call.operands[0].shape, call.options["dtype"])],
        arrange=shared.keep_channels_last,
        gradient=lambda call, grad: [lambda: grad],
        reads_operand=shared.reads_no_operand,
        batch=_batch,
    )
]
