"""The public reductions."""

from collections.abc import Sequence
from typing import Any

from lowp_kernels.ops import OPS
from lowp_kernels.plugin._dispatch import BackendChoice, run

__all__ = ["mean", "norm", "sum", "sum_of_squares"]

_Axis = int | Sequence[int] | None


def sum(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The sum over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["sum"], [x], backend, accuracy, axis, keepdims, dtype)


def mean(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The mean over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["mean"], [x], backend, accuracy, axis, keepdims, dtype)


def sum_of_squares(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The sum of squares over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["sum_of_squares"], [x], backend, accuracy, axis, keepdims, dtype)


def norm(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The Euclidean norm over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["norm"], [x], backend, accuracy, axis, keepdims, dtype)
