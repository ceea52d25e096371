"""The public reductions."""

from collections.abc import Sequence
from typing import Any, Protocol

from lowp_kernels.api.calls import apply
from lowp_kernels.plugin._dispatch import BackendChoice
from lowp_kernels.support.names import renamed

__all__ = ["mean", "norm", "sum", "sum_of_squares"]

_Axis = int | Sequence[int] | None


class _Reduction(Protocol):
    def __call__(
        self,
        x: Any,
        axis: _Axis = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        backend: BackendChoice = None,
        accuracy: str | None = None,
    ) -> Any: ...


def _reduction(name: str, what: str) -> _Reduction:
    def function(
        x: Any,
        axis: _Axis = None,
        *,
        keepdims: bool = False,
        dtype: Any = None,
        backend: BackendChoice = None,
        accuracy: str | None = None,
    ) -> Any:
        return apply(name, [x], backend, accuracy, axis, keepdims, dtype)

    return renamed(function, name, f"{what} over `axis`, in the format `dtype` or that of `x`.")


sum = _reduction("sum", "The sum")
mean = _reduction("mean", "The mean")
sum_of_squares = _reduction("sum_of_squares", "The sum of squares")
norm = _reduction("norm", "The Euclidean norm")
