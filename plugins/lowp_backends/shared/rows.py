"""An array laid out as a matrix, with one row for each result of a reduction."""

import math
from collections.abc import Callable
from functools import lru_cache

from lowp_backends.shared import Array, Shape


@lru_cache(maxsize=256)
def _plan(shape: Shape, strides: Shape, axes: Shape) -> tuple[Shape, Shape, Shape]:
    """Return the new order of the axes, the shape of the matrix, and that of the results."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    # With the reduced axes in memory order, the rows can usually be a view.
    reduced = sorted(axes, key=lambda axis: -abs(strides[axis]))
    result_shape = tuple(shape[axis] for axis in kept)
    matrix_shape = math.prod(result_shape), math.prod(shape[axis] for axis in axes)
    return (*kept, *reduced), matrix_shape, result_shape


def as_rows(
    x: Array, axes: Shape, contiguous: Callable[[Array], Array] | None = None
) -> tuple[Array, Shape]:
    """Gather the elements along `axes` into rows. Return that matrix, and the other axes' shape.

    x is a NumPy or CuPy array. A backend that needs contiguous rows passes its function for that.
    """
    order, matrix_shape, result_shape = _plan(x.shape, x.strides, axes)
    moved = x.transpose(order)
    return (contiguous(moved) if contiguous else moved).reshape(matrix_shape), result_shape
