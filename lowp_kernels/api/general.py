"""`cast`, and `call` for any op."""

import sys
from typing import Any

from lowp_kernels.api.calls import apply, is_traced
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.ops import BUILT_IN, find_op
from lowp_kernels.ops.arguments import in_order
from lowp_kernels.plugin._discovery import load
from lowp_kernels.plugin._dispatch import BackendChoice, run

__all__ = ["call", "cast"]


def cast(
    x: Any,
    dtype: Any,
    *,
    rounding: str = "nearest_even",
    saturate: bool = False,
    noise: Any = None,
    seed: int | None = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """`x` in the format `dtype`, with the rounding "nearest_even", "toward_zero" or "stochastic".

    `saturate` maps overflow and infinities to the largest value. Stochastic rounding takes `noise`,
    an unsigned array of x's shape, or makes it from a `seed`. With neither, the seed is new.
    """
    if noise is not None and not is_traced(x):
        noise = as_numpy(noise, "noise")  # Or else a plan would be kept by its identity.
    return apply("cast", [x], backend, accuracy, dtype, rounding, saturate, noise, seed)


def call(
    op: str,
    x: Any,
    /,
    *arguments: Any,
    backend: BackendChoice = None,
    accuracy: str | None = None,
    **options: Any,
) -> Any:
    """Any op by its name, as one from `define_op`. Such a one has no gradient.

    Several results come as a tuple.
    """
    if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
        # torch.compile would rewrite a kernel's NumPy calls as its own, inexact ones.
        return torch.compiler.disable(call)(
            op, x, *arguments, backend=backend, accuracy=accuracy, **options
        )
    if backend is not None:
        backend = load(backend)  # Which may define the op.
    definition = find_op(op)
    operands, values = in_order(definition, [x, *arguments], options)
    if definition is BUILT_IN.get(op):
        return apply(op, operands, backend, accuracy, *values)
    return run(*definition.given(operands), backend, accuracy, *values)
