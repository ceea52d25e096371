"""Interpolation, its backward pass as autograd calls it, and fractional max pooling."""

from typing import Any

import torch
from torch.nn import functional

from lowp_kernels.plugin import BUILT_IN, Backend

Shape = tuple[int, ...]
Scales = tuple[float, ...] | None

_FORMATS = ("bfloat16", "float16", "float32", "float64")
_WEIGHTED = ("linear", "bilinear", "bicubic", "trilinear")


def _interpolate(
    x: torch.Tensor,
    *,
    size: Shape,
    scale_factor: Scales,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> torch.Tensor:
    aligned = align_corners if mode in _WEIGHTED else None
    given = None if scale_factor else size
    return functional.interpolate(x, given, scale_factor, mode, aligned, antialias=antialias)


def _area_backward(grad: torch.Tensor, input_size: Shape) -> torch.Tensor:
    if grad.ndim == 3:
        return _area_backward(grad.unsqueeze(2), (*input_size[:2], 1, input_size[2])).squeeze(2)
    kernel = getattr(torch.ops.aten, f"_adaptive_avg_pool{grad.ndim - 2}d_backward")
    return kernel(grad, grad.new_empty(input_size))


def _interpolate_backward(
    grad: torch.Tensor,
    *,
    input_size: Shape,
    scale_factor: Scales,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> torch.Tensor:
    if mode == "area":
        return _area_backward(grad, input_size)
    name = f"upsample_{mode.replace('-', '_')}{grad.ndim - 2}d{'_aa' * antialias}_backward"
    kernel = getattr(torch.ops.aten, "_" * (antialias or mode == "nearest-exact") + name)
    aligned = [align_corners] if mode in _WEIGHTED else []
    return kernel(grad, grad.shape[2:], input_size, *aligned, *(scale_factor or ()))


def _max_pool(
    x: torch.Tensor,
    *,
    kernel_size: Any,
    output_size: Any,
    samples: torch.Tensor,
    return_indices: Any,
) -> Any:
    # torch takes the samples in the input's format only.
    return functional.fractional_max_pool2d(
        x, kernel_size, output_size, None, return_indices, samples.to(x.dtype)
    )


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["interpolate"], dtypes=(*_FORMATS, "uint8"))(_interpolate)
    backend.kernel(BUILT_IN["interpolate_backward"], dtypes=_FORMATS)(_interpolate_backward)
    backend.kernel(BUILT_IN["fractional_max_pool2d"], dtypes=_FORMATS)(_max_pool)
