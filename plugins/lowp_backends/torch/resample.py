"""The torch peer's interpolation, its backward pass as autograd calls it, and max pooling."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from lowp_backends.shared import IMAGE_FORMATS, Shape
from lowp_backends.shared.resampling import Scales
from lowp_kernels.plugin import BUILT_IN, Backend

_WEIGHTED = ("linear", "bilinear", "bicubic", "trilinear")
"""The modes for which torch takes `align_corners`."""


def _interpolate(
    x: Tensor, *, size: Shape, scale_factor: Scales, mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    aligned = align_corners if mode in _WEIGHTED else None
    given = None if scale_factor else size
    return functional.interpolate(x, given, scale_factor, mode, aligned, antialias=antialias)


def _area_backward(grad: Tensor, input_size: Shape) -> Tensor:
    if grad.ndim == 3:
        return _area_backward(grad.unsqueeze(2), (*input_size[:2], 1, input_size[2])).squeeze(2)
    kernel = getattr(torch.ops.aten, f"_adaptive_avg_pool{grad.ndim - 2}d_backward")
    return kernel(grad, grad.new_empty(input_size))


def _interpolate_backward(
    grad: Tensor,
    *,
    input_size: Shape,
    scale_factor: Scales,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    if mode == "area":
        return _area_backward(grad, input_size)
    prefix = "_" if antialias or mode == "nearest-exact" else ""
    name = f"upsample_{mode.replace('-', '_')}{grad.ndim - 2}d{'_aa' if antialias else ''}"
    kernel = getattr(torch.ops.aten, f"{prefix}{name}_backward")
    aligned = [align_corners] if mode in _WEIGHTED else []
    return kernel(grad, grad.shape[2:], input_size, *aligned, *(scale_factor or ()))


def _max_pool(
    x: Tensor, *, kernel_size: Shape, output_size: Shape, samples: Tensor, return_indices: bool
) -> object:
    pool: Callable[..., object] = functional.fractional_max_pool2d
    # torch takes the samples in the input's format only.
    return pool(x, kernel_size, output_size, None, return_indices, samples.to(x.dtype))


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["interpolate"], dtypes=(*IMAGE_FORMATS, "uint8"))(_interpolate)
    backend.kernel(BUILT_IN["interpolate_backward"], dtypes=IMAGE_FORMATS)(_interpolate_backward)
    backend.kernel(BUILT_IN["fractional_max_pool2d"], dtypes=IMAGE_FORMATS)(_max_pool)
