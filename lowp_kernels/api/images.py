"""The public functions that resample and pool images."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lowp_kernels.numbers.arrays import as_numpy, carries_derivative, is_tensor
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.plugin._dispatch import BackendChoice, run

__all__ = ["fractional_max_pool2d", "interpolate", "interpolate_backward"]


def _with_gradient(
    op: str, x: Any, backend: BackendChoice, accuracy: str | None, *arguments: Any
) -> Any:
    """Run `interpolate` or its transpose, with the other as the gradient if `x` needs one."""

    def apply(array: Any) -> Any:
        return run(BUILT_IN[op], [array], backend, accuracy, *arguments)

    if not (is_tensor(x) and carries_derivative(x)):
        return apply(x)
    from lowp_kernels.api.autograd import differentiable

    options = BUILT_IN[op].bind([(x.dtype, x.shape)], *arguments).options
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
    arguments = scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return _with_gradient("interpolate", x, backend, accuracy, _untensored(size), *arguments)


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
    return run(BUILT_IN["fractional_max_pool2d"], [x], backend, accuracy, *arguments)
