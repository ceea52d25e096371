"""A backend that is WRONG ON PURPOSE, with one classic fault in each kernel.

Each makes the promise that its author might have believed, so that the harness has one to refute. A
promise of `scaled_ulp` bounds the error in ULPs of the op's value on absolute inputs and weights,
which forgives cancellation. *Taps* are the inputs that each output of an axis reads, with their
weights.
"""

import math
from itertools import product

import numpy as np

from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, Backend, ieee_arithmetic, interpolation_taps

backend = Backend("faulty", description="Wrong on purpose: classic faults", only_by_name=True)


def _require_mode(mode: str, served: str) -> None:
    if mode != served:
        raise NotImplementedError(f"this faulty kernel is for mode={served}")


@backend.kernel(BUILT_IN["interpolate"], dtypes=["bfloat16"], scaled_ulp=1)
@ieee_arithmetic()
def index_in_bfloat16(x: Array, *, size: Shape, mode: str, align_corners: bool) -> Array:
    """Compute source positions in bfloat16, which cannot tell pixels apart above 256."""
    _require_mode(mode, "bilinear")
    values = x.astype(np.float32)
    for axis, (n, m) in enumerate(zip(x.shape[2:], size, strict=True), 2):
        i = np.arange(m)
        source = i * (n - 1) / max(m - 1, 1) if align_corners else (i + 0.5) * n / m - 0.5
        source = np.clip(source.astype(x.dtype).astype(np.float32), 0, n - 1)
        below, weight = source.astype(int), (source % 1).reshape(-1, *[1] * (3 - axis))
        above = values.take(np.minimum(below + 1, n - 1), axis)
        values = values.take(below, axis) * (1 - weight) + above * weight
    return values.astype(x.dtype)


@backend.kernel(BUILT_IN["interpolate"], dtypes=["uint8"], scaled_ulp=1)
def uint8_between_passes(x: Array, *, size: Shape, mode: str, antialias: bool) -> Array:
    """Keep the first pass in uint8, which clips the filter's overshoot of 0…255."""
    _require_mode(mode, "bicubic")
    for axis in (3, 2):
        taps = interpolation_taps(x.shape[axis], size[axis - 2], mode=mode, antialias=antialias)
        weights = (taps.weight / taps.denominator[:, None]).astype(np.float64)
        sums = (np.moveaxis(x, axis, -1)[..., taps.index] * weights).sum(-1)
        x = np.moveaxis(np.clip(np.rint(sums), 0, 255).astype(np.uint8), -1, axis)
    return x


@backend.kernel(BUILT_IN["interpolate_backward"], dtypes=["bfloat16"], scaled_ulp=1)
@ieee_arithmetic()
def backward_in_bfloat16(grad: Array, *, input_size: Shape) -> Array:
    """Accumulate the gradient of `nearest` in the bfloat16 result itself."""
    sizes = zip(input_size[2:], grad.shape[2:], strict=True)
    axes = [interpolation_taps(n, m, mode="nearest", transpose=True) for n, m in sizes]
    total = np.zeros(input_size, grad.dtype)
    # Transposed taps list the outputs that read each input. Add one of them at a time, so that each
    # addition rounds. A weight of 0 only pads a short list.
    for places in product(*(range(taps.index.shape[1]) for taps in axes)):
        chosen = [(t.index[:, k], t.weight[:, k]) for t, k in zip(axes, places, strict=True)]
        indices, weights = (np.ix_(*column) for column in zip(*chosen, strict=True))
        total += np.where(math.prod(weights), grad[(..., *indices)], total.dtype.type(0))
    return total


def _rows(x: Array, axis: Shape) -> Array:
    """Join the reduced axes into one, and put it last."""
    moved = np.moveaxis(x, axis, range(-len(axis), 0))
    return moved.reshape(*moved.shape[: x.ndim - len(axis)], math.prod(x.shape[a] for a in axis))


@backend.kernel(BUILT_IN["sum"], dtypes=["bfloat16"], scaled_ulp=1)
@ieee_arithmetic()
def sum_in_bfloat16(x: Array, *, axis: Shape) -> Array:
    """Accumulate in bfloat16, which stalls once the sum is 256 times its terms."""
    return _rows(x, axis).sum(-1)


@backend.kernel(BUILT_IN["sum_of_squares"], dtypes=["float32"], scaled_ulp=1)
@ieee_arithmetic()
def squares_in_any_order(x: Array, *, axis: Shape) -> Array:
    """Add in a random order, as atomic additions do."""
    squares = np.square(np.random.default_rng().permuted(_rows(x, axis), axis=-1))
    return np.cumsum(squares, -1)[..., -1] if squares.size else squares.sum(-1)


@backend.kernel(BUILT_IN["cast"], dtypes=["float32"], targets=["bfloat16"], exact=True)
def truncating_cast(x: Array, *, dtype: np.dtype) -> Array:
    """Keep the upper half of each float32, which looks like a cast but never rounds up."""
    return np.asarray(x.view(np.uint32) >> 16).astype(np.uint16).view(dtype)


@backend.kernel(BUILT_IN["atan2"], dtypes=["float32"], max_ulp=4)
@ieee_arithmetic()
def atan2_by_series(y: Array, x: Array) -> Array:
    """Sum forty terms of Gregory's series. That is ample except near 45°, where it is 0.8% off."""
    up, across = np.abs(y, dtype=np.float64), np.abs(x, dtype=np.float64)
    r = np.minimum(up, across) / np.maximum(up, across)
    angle = r * np.polyval([(-1) ** n / (2 * n + 1) for n in reversed(range(40))], r * r)
    angle = np.where(up > across, np.pi / 2 - angle, angle)
    return np.copysign(np.where(x < 0, np.pi - angle, angle), y).astype(np.float32)


@backend.kernel(BUILT_IN["exp"], dtypes=["float32"], max_ulp=1)
@ieee_arithmetic()
def exp_by_exp2(x: Array) -> Array:
    """Compute exp2(x * log2(e)), as fast-math does. The product's error grows with x."""
    return np.exp2(x * np.float32(math.log2(math.e)), dtype=np.float64).astype(np.float32)
