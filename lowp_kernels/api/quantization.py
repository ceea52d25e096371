"""The public functions for block-scaled formats."""

import sys
from typing import Any

from lowp_kernels.api.calls import apply, is_traced
from lowp_kernels.numbers.arrays import as_numpy, is_array, is_tensor
from lowp_kernels.numbers.quantized import Quantized
from lowp_kernels.plugin._backend import UnsupportedError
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
    if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(quantize)(
            x, scheme, **options, backend=backend, accuracy=accuracy
        )
    if is_traced(x):
        raise UnsupportedError("quantize has no rule for torch.func: call it on the whole batch")
    if is_array(tensor_scale) and (given := as_numpy(tensor_scale, "tensor_scale")).size == 1:
        options["tensor_scale"] = float(given.reshape(()))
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
