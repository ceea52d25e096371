"""The public functions that resample and pool images."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from lowp_kernels.api.calls import apply
from lowp_kernels.api.tensors import is_traced
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.ops.arguments import plain_sizes
from lowp_kernels.ops.op import Sizes
from lowp_kernels.plugin._dispatch import BackendChoice

__all__ = ["fractional_max_pool2d", "interpolate", "interpolate_backward"]


def interpolate(
    x: ArrayLike | None = None,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = False,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
    input: ArrayLike | None = None,
) -> Any:
    """Resample images as `torch.nn.functional.interpolate` does, with exact formulas.

    Args:
        x: An array or a tensor of shape (N, C, ...), with one to three spatial axes.
        size: The spatial sizes of the result. Give this or `scale_factor`.
        scale_factor: What the spatial sizes are multiplied by, before they are rounded down.
        mode: "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear" or "area".
        align_corners: Whether the centres of the corner pixels coincide, and not their edges.
        recompute_scale_factor: Whether positions follow from the rounded sizes, not the factor.
        antialias: Whether the filter widens when it shrinks an image, for bilinear and bicubic.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.
        input: torch's name for `x`.

    Returns:
        The resampled images, of the same kind and format as `x`.

    Example:
        >>> lk.interpolate(np.float32([[[0, 4]]]), scale_factor=2, mode="linear").tolist()
        [[[0.0, 1.0, 3.0, 4.0]]]
    """
    if (x is None) == (input is None):
        raise TypeError("interpolate takes one array: first, or as x= or input=")
    x = input if x is None else x
    arguments = scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return apply("interpolate", [x], backend, accuracy, plain_sizes(size), *arguments)


def interpolate_backward(
    grad: ArrayLike,
    input_size: Sequence[int],
    *,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    antialias: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute the gradient of `interpolate`, which is its transpose.

    Args:
        grad: The gradient of the result of `interpolate`.
        input_size: The shape of that call's input, N and C included.
        scale_factor: That call's factor, if it had one and did not recompute it.
        mode: As in that call.
        align_corners: As in that call.
        antialias: As in that call.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of shape `input_size`, of the same kind and format as `grad`.

    Example:
        >>> lk.interpolate_backward(np.float32([[[1, 2, 3, 4]]]), (1, 1, 2)).tolist()
        [[[3.0, 7.0]]]
    """
    arguments = input_size, scale_factor, mode, align_corners, antialias
    return apply("interpolate_backward", [grad], backend, accuracy, *arguments)


def fractional_max_pool2d(
    x: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes,
    samples: ArrayLike,
    *,
    return_indices: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Take the largest value in each of a grid of unevenly spaced windows.

    Args:
        x: An array or a tensor of shape (N, C, H, W).
        kernel_size: The height and width of a window.
        output_size: The height and width of the result.
        samples: Numbers in [0, 1) that place the windows. `samples[n, c]` has one for the width and
            then one for the height. One or two numbers alone serve every channel.
        return_indices: Whether to return each winner's flat index in its plane too.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        The largest values, of the same kind and format as `x`, or those and their indices.

    Example:
        >>> x = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
        >>> lk.fractional_max_pool2d(x, 2, 2, samples=0.5).tolist()
        [[[[4.0, 5.0], [7.0, 8.0]]]]
    """
    if not is_traced(x):
        # Prepared calls are cached by their options, and a tensor would be a key by identity, even
        # after its values change. A traced call, as in torch.compile, has no values to convert.
        samples = as_numpy(samples, "samples")
    arguments = kernel_size, output_size, samples, return_indices
    return apply("fractional_max_pool2d", [x], backend, accuracy, *arguments)
