"""The layers' formats, and the rows that they reduce."""

import math

from lowp_backends.cpp.library import Array, contiguous

LAYER_FORMATS = ("bfloat16", "float16", "float32")


def as_rows(x: Array, axes: tuple[int, ...]) -> tuple[Array, int, tuple[int, ...]]:
    """A contiguous row for each result of a reduction, their width, and the results' shape."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    moved = x.transpose(*kept, *sorted(axes, key=lambda axis: -x.strides[axis])) if x.ndim else x
    return contiguous(moved), math.prod(moved.shape[len(kept) :]), moved.shape[: len(kept)]
