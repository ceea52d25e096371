"""The public functions that resample and pool images."""

from collections.abc import Sequence
from typing import Any

from lowp_kernels.api.calls import apply, is_traced
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.plugin._dispatch import BackendChoice

__all__ = ["fractional_max_pool2d", "interpolate", "interpolate_backward"]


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
    """`torch.nn.functional.interpolate`, with its formulas evaluated exactly.

    `input` is torch's name for `x`.
    """
    if (x is None) == (input is None):
        raise TypeError("interpolate takes one array: first, or as x= or input=")
    x = input if x is None else x
    arguments = scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return apply("interpolate", [x], backend, accuracy, _untensored(size), *arguments)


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
    return apply("interpolate_backward", [grad], backend, accuracy, *arguments)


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
    if not is_traced(x):
        samples = as_numpy(samples, "samples")  # Or else a plan would be kept by its identity.
    arguments = kernel_size, output_size, samples, return_indices
    return apply("fractional_max_pool2d", [x], backend, accuracy, *arguments)
