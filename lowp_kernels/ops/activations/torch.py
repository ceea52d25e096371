"""The torch rules of GELU and SiLU: their gradients, their batching, and what they replace."""

from functools import partial

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.torch_rules import Rules

_FORM = {"approximate": shared.TEXT}
_activation = partial(Rules, arrange=shared.keep_channels_last, batch=shared.batch_elementwise)

RULES = [
    _activation(
        BUILT_IN["gelu"],
        _FORM,
        gradient=shared.by_backward_op,
        replaces={"gelu": shared.with_same_arguments},
    ),
    _activation(
        BUILT_IN["silu"],
        gradient=shared.by_backward_op,
        # `ours` runs our op. `lk.exact()`, which redirects torch's functions to our ops,
        # has already turned an in-place call into one that is not.
        replaces={"silu": lambda ours, input, inplace=False: ours(input)},
    ),
    shared.backward_rules("gelu", _FORM),
    shared.backward_rules("silu", {}),
]
