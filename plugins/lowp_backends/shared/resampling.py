"""`interpolate` and `interpolate_backward` as one job, so that a backend writes one kernel."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lowp_backends.shared import IMAGE_FORMATS, Array, Shape
from lowp_kernels.plugin import BUILT_IN, Backend, Taps, interpolation_taps, window_starts

Scales = tuple[float, ...] | None


class Resampling(NamedTuple):
    """An interpolation from the spatial size `inputs` to `outputs`, or its transpose.

    The transpose is the backward pass: it takes an array of the size `outputs`.
    """

    inputs: Shape
    outputs: Shape
    scales: Scales
    mode: str
    align_corners: bool
    antialias: bool
    transpose: bool

    @property
    def result_size(self) -> Shape:
        return self.inputs if self.transpose else self.outputs

    @property
    def only_copies(self) -> bool:
        """Whether each result is one element of the operand."""
        return self.mode.startswith("nearest") and not self.transpose

    def axes(self) -> Iterator[tuple[int, int, float | None]]:
        """Yield the input size, the output size and the scale factor of each axis."""
        return zip(self.inputs, self.outputs, self.scales or [None] * len(self.inputs), strict=True)

    def taps(self) -> list[Taps]:
        """Build each axis's *taps*: the inputs that each output reads, and their weights."""
        names = "mode", "align_corners", "antialias", "transpose"
        options = {name: getattr(self, name) for name in names}
        return [interpolation_taps(n, m, scale_factor=s, **options) for n, m, s in self.axes()]


def empty_images(x: Array, size: Shape, dtype: np.dtype, channels_last: bool) -> Array:
    """Allocate as many images and channels as x has, in another spatial size."""
    if not channels_last:
        return np.empty(x.shape[:2] + size, dtype)
    return np.empty((len(x), *size, x.shape[1]), dtype).transpose(0, -1, *range(1, x.ndim - 1))


def windows_of(x: Array, window: Shape, size: Shape, samples: Array) -> tuple[Array, Array]:
    """Find the top rows and the left columns of the windows that max-pool x to this size.

    The pooling is fractional: `samples` has two random numbers for each image and channel, which
    place the windows. As in torch, the first is for the width.
    """
    tops = window_starts(x.shape[2], size[0], window[0], samples[..., 1])
    lefts = window_starts(x.shape[3], size[1], window[1], samples[..., 0])
    return tops, lefts


def register_images(
    backend: Backend,
    resample: Callable[[Array, Resampling], Array],
    max_pool: Callable[..., object],
) -> None:
    """Register exact kernels: `resample` for interpolation and its transpose, and `max_pool`."""
    formats = *IMAGE_FORMATS, "uint8"
    backend.kernel(BUILT_IN["fractional_max_pool2d"], dtypes=formats, exact=True)(max_pool)
    describe = lru_cache(maxsize=256)(Resampling)  # A look-up is quicker than a new tuple.

    @backend.kernel(BUILT_IN["interpolate"], dtypes=formats, exact=True)
    def forward(
        x: Array,
        *,
        size: Shape,
        scale_factor: Scales,
        mode: str,
        align_corners: bool,
        antialias: bool,
    ) -> Array:
        job = describe(x.shape[2:], size, scale_factor, mode, align_corners, antialias, False)
        return resample(x, job)

    @backend.kernel(BUILT_IN["interpolate_backward"], dtypes=IMAGE_FORMATS, exact=True)
    def backward(
        grad: Array,
        *,
        input_size: Shape,
        scale_factor: Scales,
        mode: str,
        align_corners: bool,
        antialias: bool,
    ) -> Array:
        sizes = input_size[2:], grad.shape[2:]
        return resample(grad, describe(*sizes, scale_factor, mode, align_corners, antialias, True))
