"""The promises of the backward ops, which are the same for every backend that has their bits."""

from collections.abc import Callable

from lowp_kernels.plugin import BUILT_IN, Backend


def register_backward(backend: Backend, name: str, kernel: Callable[..., object]) -> None:
    """Register a kernel with the bound of docs/pytorch.md: ½ ULP, and a share of the terms' size.

    That share is 2^-48 for a norm. Otherwise it is 2^-21, which is at most 8 ULP in float32, and
    2^-10 ULP in 16 bits.
    """
    op = BUILT_IN[name]
    for dtype in op.dtypes:
        bound = 8.5 if dtype == "float32" and "norm" not in name else 0.501
        backend.kernel(op, dtypes=[dtype], scaled_ulp=bound)(kernel)
