"""`cast`, `call` for any op, and the settings that hold for every op."""

from typing import Any

from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.arguments import in_order
from lowp_kernels.plugin._backend import UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import load as load_backend
from lowp_kernels.plugin._dispatch import (
    BackendChoice,
    get_default_backends,
    run,
    set_default_backends,
)
from lowp_kernels.plugin._threads import get_num_threads, set_num_threads

__all__ = [
    "UnavailableError",
    "UnsupportedError",
    "call",
    "cast",
    "get_default_backends",
    "get_num_threads",
    "load_backend",
    "set_default_backends",
    "set_num_threads",
]


def cast(
    x: Any,
    dtype: Any,
    *,
    rounding: str = "nearest_even",
    saturate: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """`x` in the format `dtype`, rounded to "nearest_even" or "toward_zero".

    `saturate` maps overflow and infinities to the largest value.
    """
    return run(OPS["cast"], [x], backend, accuracy, dtype, rounding, saturate)


def call(
    op: str,
    x: Any,
    /,
    *arguments: Any,
    backend: BackendChoice = None,
    accuracy: str | None = None,
    **options: Any,
) -> Any:
    """Any op by its name, as one from `define_op`. It has no gradient.

    Several results come as a tuple.
    """
    if backend is not None:
        backend = load_backend(backend)  # Which may define the op.
    definition = find_op(op)
    operands, values = in_order(definition, [x, *arguments], options)
    return run(definition, operands, backend, accuracy, *values)
