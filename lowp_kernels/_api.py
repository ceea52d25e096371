"""The public functions. Each takes a NumPy array or a tensor, and returns the same kind.

With no `backend`, the result is exact: the real-number result, rounded once.
`accuracy="fast"` allows a kernel with a declared error bound instead.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lowp_kernels.arrays import as_numpy, carries_derivative, is_tensor
from lowp_kernels.ops import OPS, find_op
from lowp_kernels.ops.operands import in_order
from lowp_kernels.plugin._discovery import load
from lowp_kernels.plugin._dispatch import BackendChoice, run, run_on_pair

_Axis = int | Sequence[int] | None


def cast(
    x: Any,
    dtype: Any,
    *,
    rounding: str = "nearest_even",
    saturate: bool = False,
    backend: BackendChoice = None,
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
    backend: BackendChoice = None,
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
    backend: BackendChoice = None,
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
    backend: BackendChoice = None,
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
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The Euclidean norm over `axis`, in the format `dtype` or else that of `x`."""
    return run(OPS["norm"], x, backend, accuracy, axis, keepdims, dtype)


def _with_gradient(
    op: str, x: Any, backend: BackendChoice, accuracy: str | None, *arguments: Any
) -> Any:
    """Run `interpolate` or its transpose, with the other as the gradient if `x` needs one."""

    def apply(array: Any) -> Any:
        return run(OPS[op], array, backend, accuracy, *arguments)

    if not (is_tensor(x) and carries_derivative(x)):
        return apply(x)
    from lowp_kernels.plugin._autograd import differentiable

    options = OPS[op].bind(x.dtype, tuple(x.shape), *arguments).options
    method = {name: options[name] for name in ("scale_factor", "mode", "antialias")}
    method |= {"align_corners": options["align_corners"] or None}
    method |= {"backend": backend, "accuracy": accuracy}
    if op == "interpolate":
        transpose = partial(interpolate_backward, input_size=tuple(x.shape), **method)
    else:
        size = None if options["scale_factor"] else tuple(x.shape[2:])
        transpose = partial(interpolate, size=size, **method)
    return differentiable(x, apply, transpose)


def _untensored(size: Any) -> Any:
    """Models compute sizes from tensors."""
    if isinstance(size, tuple | list):
        return tuple(map(_untensored, size))
    return _untensored(size.tolist()) if is_tensor(size) else size


def interpolate(
    x: Any = None,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = False,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
    input: Any = None,
) -> Any:
    """`torch.nn.functional.interpolate`, with its formulas evaluated exactly. Differentiable.

    `input` is torch's name for `x`.
    """
    if (x is None) == (input is None):
        raise TypeError("interpolate takes one array: first, or as x= or input=")
    x = input if x is None else x
    arguments = (
        _untensored(size),
        scale_factor,
        mode,
        align_corners,
        recompute_scale_factor,
        antialias,
    )
    return _with_gradient("interpolate", x, backend, accuracy, *arguments)


def interpolate_backward(
    grad: Any,
    input_size: Sequence[int],
    *,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The transpose of `interpolate` on an input of shape `input_size`, N and C included."""
    arguments = input_size, scale_factor, mode, align_corners, antialias
    return _with_gradient("interpolate_backward", grad, backend, accuracy, *arguments)


def fractional_max_pool2d(
    x: Any,
    kernel_size: int | Sequence[int],
    output_size: int | Sequence[int],
    samples: Any,
    *,
    return_indices: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The largest value of each window, and with `return_indices` also its place in the plane.

    `samples[n, c]` places the windows: two numbers in [0, 1), for the width and then the height.
    """
    arguments = kernel_size, output_size, as_numpy(samples, "samples"), return_indices
    return run(OPS["fractional_max_pool2d"], x, backend, accuracy, *arguments)


def call(
    op: str,
    x: Any,
    /,
    *arguments: Any,
    backend: BackendChoice = None,
    accuracy: str | None = None,
    **options: Any,
) -> Any:
    """Any op by its name, as one from `define_op`. It has no gradient."""
    if backend is not None:
        backend = load(backend)  # Which may define the op.
    definition = find_op(op)
    if len(definition.operands) == 1:
        return run(definition, x, backend, accuracy, *in_order(definition, arguments, options))
    second, *rest = in_order(definition, arguments, options)
    return run_on_pair(definition, x, second, backend, accuracy, *rest)
