"""torchao's eager quantizers as a peer. It promises nothing.

torchao takes seconds to import, so that waits for a kernel's first call.
"""

import logging
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType

from lowp_kernels.plugin import BUILT_IN, Backend, Quantized, scheme_of

if not (find_spec("torch") and find_spec("torchao")):
    raise ImportError("torchao is not installed: pip install torch torchao")

import torch

backend = Backend("torchao", arrays="torch", description=f"torchao {version('torchao')}, eager")

# torchao's element type for each MX scheme. In those, a block of 32 elements shares a power of two
# as its scale. The scheme nvfp4 has blocks of 16, and one more scale for the whole tensor.
_ELEMENTS = {
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp4": torch.float4_e2m1fn_x2,
}


@cache
def _module(name: str) -> ModuleType:
    logging.getLogger("torchao").setLevel(logging.ERROR)  # It warns of each CUDA library it lacks.
    return import_module(f"torchao.prototype.mx_formats.{name}")


def _require(scheme: str, length: int, has_function: bool) -> None:
    """Refuse a scheme that torchao lacks, or an axis whose `length` is not whole blocks."""
    if not has_function:
        raise NotImplementedError(f"torchao has no such function for {scheme}")
    if not length or length % (scheme_of(scheme).block or 1):
        raise NotImplementedError("torchao takes whole blocks only")


@backend.kernel(BUILT_IN["quantize"], dtypes=["bfloat16", "float32"])
def _quantize(
    x: torch.Tensor, *, scheme: str, axis: int, scale_rounding: str, tensor_scale: float | None
) -> tuple[torch.Tensor, ...]:
    _require(scheme, x.shape[axis], scheme in (*_ELEMENTS, "nvfp4"))
    rows = x.movedim(axis, -1).contiguous()
    if scheme == "nvfp4":
        nvfp4 = _module("nvfp4_tensor")
        if tensor_scale is None:
            overall_scale = nvfp4.per_tensor_amax_to_scale(rows.abs().max())
        else:
            overall_scale = torch.tensor(tensor_scale, dtype=torch.float32)
        parts = nvfp4.nvfp4_quantize(rows.reshape(-1, x.shape[axis]), 16, overall_scale)
    else:
        mx = _module("mx_tensor")
        parts = mx.to_mx(rows, _ELEMENTS[scheme], 32, mx.ScaleCalculationMode(scale_rounding))
    scales, packed = (y.reshape(*rows.shape[:-1], y.shape[-1]).movedim(-1, axis) for y in parts)
    return (scales, packed, overall_scale) if scheme == "nvfp4" else (scales, packed)


@backend.kernel(BUILT_IN["dequantize"], dtypes=["bfloat16", "float32"])
def _dequantize(q: Quantized, *, dtype: torch.dtype) -> torch.Tensor:
    _require(q.scheme, q.shape[q.axis], q.scheme in _ELEMENTS)
    data, scales = (x.movedim(q.axis, -1).contiguous() for x in (q.packed, q.scales))
    values = _module("mx_tensor").to_dtype(data, scales, _ELEMENTS[q.scheme], 32, dtype)
    return values.movedim(-1, q.axis)
