"""The torch peer's sum, mean, sum of squares and norm. torch has none of them in float8."""

import torch
from torch import Tensor

from lowp_backends.shared import Shape
from lowp_kernels.plugin import BUILT_IN, Backend


def or_new_axis(x: Tensor, axis: Shape) -> tuple[Tensor, Shape]:
    """Replace no axes by a new axis of length 1, as to torch an empty tuple means every axis."""
    return (x, axis) if axis else (x.unsqueeze(0), (0,))


def _sum(x: Tensor, *, axis: Shape, dtype: torch.dtype) -> Tensor:
    if len(axis) == x.ndim:
        return x.sum(dtype=dtype)
    return torch.sum(*or_new_axis(x, axis), dtype=dtype)


def _mean(x: Tensor, *, axis: Shape, dtype: torch.dtype) -> Tensor:
    return torch.mean(*or_new_axis(x, axis), dtype=dtype)


def _sum_of_squares(x: Tensor, *, axis: Shape, dtype: torch.dtype) -> Tensor:
    return _sum(x.to(torch.promote_types(x.dtype, dtype)).square(), axis=axis, dtype=dtype)


def _norm(x: Tensor, *, axis: Shape, dtype: torch.dtype) -> Tensor:
    x, axis = or_new_axis(x, axis)
    wide = torch.promote_types(x.dtype, dtype)
    return torch.linalg.vector_norm(x, dim=axis, dtype=wide).to(dtype)


def register(backend: Backend) -> None:
    kernels = {"sum": _sum, "mean": _mean, "sum_of_squares": _sum_of_squares, "norm": _norm}
    for name, kernel in kernels.items():
        backend.kernel(BUILT_IN[name], dtypes=["bfloat16", "float16", "float32", "float64"])(kernel)
