"""Sum, mean, sum of squares and norm. torch has none of them in float8."""

import torch

from lowp_kernels.plugin import BUILT_IN, Backend

Axes = tuple[int, ...]


def or_new_axis(x: torch.Tensor, axis: Axes) -> tuple[torch.Tensor, Axes]:
    """To torch an empty tuple means every axis, where we mean none."""
    return (x, axis) if axis else (x.unsqueeze(0), (0,))


def _sum(x: torch.Tensor, *, axis: Axes, dtype: torch.dtype) -> torch.Tensor:
    if len(axis) == x.ndim:
        return x.sum(dtype=dtype)
    return torch.sum(*or_new_axis(x, axis), dtype=dtype)


def _mean(x: torch.Tensor, *, axis: Axes, dtype: torch.dtype) -> torch.Tensor:
    return torch.mean(*or_new_axis(x, axis), dtype=dtype)


def _sum_of_squares(x: torch.Tensor, *, axis: Axes, dtype: torch.dtype) -> torch.Tensor:
    return _sum(x.to(torch.promote_types(x.dtype, dtype)).square(), axis=axis, dtype=dtype)


def _norm(x: torch.Tensor, *, axis: Axes, dtype: torch.dtype) -> torch.Tensor:
    x, axis = or_new_axis(x, axis)
    norm: torch.Tensor = torch.linalg.vector_norm(
        x, dim=axis, dtype=torch.promote_types(x.dtype, dtype)
    )
    return norm.to(dtype)


def register(backend: Backend) -> None:
    kernels = {"sum": _sum, "mean": _mean, "sum_of_squares": _sum_of_squares, "norm": _norm}
    for name, kernel in kernels.items():
        backend.kernel(BUILT_IN[name], dtypes=["bfloat16", "float16", "float32", "float64"])(kernel)
