"""The torch rules of GELU and SiLU: their gradients, their batching, and what they replace.

Each is x times a *gate*, so its *slope*, or derivative, is gate + x * gate'. x is in float64, and
is clamped so that an infinite x never meets a zero in a product. `exactly` evaluates functions by
our exact ops, for the same bits on any machine. Its `logistic` gives a value and a derivative.
"""

import math
from functools import partial

import torch
from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.activations.functions import CUBIC
from lowp_kernels.ops.elementwise.torch import EXP_LIMIT, SlopeMath, gradient_by_slope
from lowp_kernels.ops.torch_rules import Invocation, Rules, Terms

_PEAK = 1 / math.sqrt(2 * math.pi)
"""The normal density at zero."""
_LINEAR = math.sqrt(8 / math.pi)
"""The tanh form's gate is the logistic function of this times (x + CUBIC * x^3)."""
_FLAT = 20
"""Beyond this, the slope of GELU is 0 or 1 in float32."""


def _silu_slope(x: Tensor, exactly: SlopeMath) -> Tensor:
    gate, slope = exactly.logistic(x)
    return gate + x.clamp(-EXP_LIMIT, EXP_LIMIT) * slope


def _tanh_gelu_slope(x: Tensor, exactly: SlopeMath) -> Tensor:
    x, cubic = x.clamp(-_FLAT, _FLAT), float(CUBIC)
    gate, slope = exactly.logistic(_LINEAR * x * (1 + cubic * x * x))
    return gate + x * slope * _LINEAR * (1 + 3 * cubic * x * x)


def _gelu_slope(x: Tensor, exactly: SlopeMath) -> Tensor:
    """Add x times the normal density to the gate, which is taken as gelu(x) / x."""
    x = x.clamp(-_FLAT, _FLAT)
    rise = x * _PEAK * exactly.exp(x * x * -0.5)
    # Near zero that quotient fails, and 1/2 + x * density is within 2^-36 of the gate.
    is_tiny = x.abs() < 2.0**-12
    gate = exactly.of("gelu", x) / torch.where(is_tiny, 1, x)
    return torch.where(is_tiny, 0.5 + rise, gate) + rise


def _gelu_gradient(call: Invocation, grad: Tensor) -> Terms:
    is_tanh = str(call.options["approximate"]).strip().lower() == "tanh"
    return gradient_by_slope(_tanh_gelu_slope if is_tanh else _gelu_slope, call, grad)


_activation = partial(Rules, arrange=shared.keep_channels_last, batch=shared.batch_elementwise)

RULES = [
    _activation(
        BUILT_IN["gelu"],
        {"approximate": shared.TEXT},
        gradient=_gelu_gradient,
        replaces={"gelu": shared.with_same_arguments},
    ),
    _activation(
        BUILT_IN["silu"],
        gradient=partial(gradient_by_slope, _silu_slope),
        # `ours` runs our op. `lk.exact()`, which redirects torch's functions to our ops,
        # has already turned an in-place call into one that is not.
        replaces={"silu": lambda ours, input, inplace=False: ours(input)},
    ),
]
