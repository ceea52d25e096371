"""The public functions. Each takes a NumPy array or a tensor, and returns the same kind.

With no `backend`, the result is exact: the real-number result, rounded once.
`accuracy="fast"` allows a kernel with a declared error bound instead.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from lowp_kernels.arrays import as_numpy
from lowp_kernels.formats import FORMATS, dtype_name
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.error import UlpError, measure_error
from lowp_kernels.ops.exact import Exact, exact_from_floats
from lowp_kernels.plugin._backend import Backend
from lowp_kernels.plugin._dispatch import run
from lowp_kernels.support.fpenv import ieee_arithmetic

_Axis = int | Sequence[int] | None
_Backend = str | PathLike[str] | Backend | None


def cast(
    x: Any,
    dtype: Any,
    *,
    rounding: str = "nearest_even",
    saturate: bool = False,
    backend: _Backend = None,
    accuracy: str | None = None,
) -> Any:
    """`x` in the format `dtype`, rounded to "nearest_even" or "toward_zero".

    `saturate` maps overflow and infinities to the largest value.
    """
    return run(OPS["cast"], x, backend, accuracy, dtype, rounding, saturate)


def sum(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: _Backend = None,
    accuracy: str | None = None,
) -> Any:
    """The sum over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["sum"], x, backend, accuracy, axis, keepdims, dtype)


def mean(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: _Backend = None,
    accuracy: str | None = None,
) -> Any:
    """The mean over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["mean"], x, backend, accuracy, axis, keepdims, dtype)


def sum_of_squares(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: _Backend = None,
    accuracy: str | None = None,
) -> Any:
    """The sum of squares over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["sum_of_squares"], x, backend, accuracy, axis, keepdims, dtype)


def norm(
    x: Any,
    axis: _Axis = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    backend: _Backend = None,
    accuracy: str | None = None,
) -> Any:
    """The Euclidean norm over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["norm"], x, backend, accuracy, axis, keepdims, dtype)


def reference(op: str, x: Any, /, *arguments: Any, **options: Any) -> Exact:
    """The real-number result of the op with these arguments, for `ulp_error`."""
    definition = find_op(op)
    array = as_numpy(x, definition.parameters[0])
    return definition.reference(
        definition.bind(array.dtype, array.shape, *arguments, **options), array
    )


def ulp_error(result: Any, exact: Any) -> UlpError:
    """The error of `result` against a `reference`, or against a float64 array."""
    array = as_numpy(result, "result")
    fmt = FORMATS[dtype_name(array.dtype, tuple(FORMATS), "the format of result")]
    if not isinstance(exact, Exact):
        values = as_numpy(exact, "exact")
        dtype_name(values.dtype, tuple(FORMATS), "exact, if it is not a reference,")
        with ieee_arithmetic():
            exact = exact_from_floats(values, fmt)
    if exact.format is not fmt:
        raise TypeError(
            f"result is {fmt.name}, but exact is for {exact.format.name}: "
            "give the reference the same dtype as the op"
        )
    if exact.shape != array.shape:
        raise ValueError(f"result has shape {array.shape}, but exact has {exact.shape}")
    return measure_error(array, exact)
