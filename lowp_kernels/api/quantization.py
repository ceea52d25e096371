"""The public functions for block-scaled formats."""

import sys
from typing import Any

from lowp_kernels.api.calls import apply, is_traced
from lowp_kernels.numbers.arrays import as_numpy, is_array, is_tensor
from lowp_kernels.numbers.quantized import Quantized
from lowp_kernels.plugin._dispatch import BackendChoice

__all__ = ["Quantized", "dequantize", "quantize"]


def quantize(
    x: Any,
    scheme: str,
    *,
    axis: int = -1,
    scale_rounding: str = "floor",
    tensor_scale: Any = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Quantized:
    """`x` in blocks along `axis`, each with a scale. The result has no gradient.

    The schemes are "mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "nvfp4",
    "float8_block" and "int8_row". An MX scale is rounded by "floor", "ceil", "even" or "rceil".
    `tensor_scale` is for nvfp4, and is by default the largest magnitude over 2688.
    """
    options = {"axis": axis, "scale_rounding": scale_rounding, "tensor_scale": tensor_scale}
    torch, is_named = sys.modules.get("torch"), backend is None or type(backend) is str
    if torch and torch.compiler.is_dynamo_compiling() and not (is_tensor(x) and is_named):
        # A graph holds only tensors and plain values.
        return torch.compiler.disable(quantize)(
            x, scheme, **options, backend=backend, accuracy=accuracy
        )
    if is_array(tensor_scale) and not (is_traced(x) and is_tensor(tensor_scale)):
        given = as_numpy(tensor_scale, "tensor_scale")
        options["tensor_scale"] = float(given.reshape(())) if given.size == 1 else given
    if is_tensor(x):
        x = x.detach()
    elif not (is_array(x) or isinstance(x, Quantized)):
        x = as_numpy(x, "x")
    scales, packed, *more = apply("quantize", [x], backend, accuracy, scheme, *options.values())
    whole = next(iter(more), None)
    return Quantized(
        scheme, scales, packed, axis=axis, tensor_scale=whole, shape=x.shape, dtype=x.dtype
    )


def dequantize(
    q: Quantized, dtype: Any = None, *, backend: BackendChoice = None, accuracy: str | None = None
) -> Any:
    """Each element times its scales, rounded once to `dtype` or else to `q.dtype`."""
    return apply("dequantize", [q], backend, accuracy, dtype)
