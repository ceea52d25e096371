"""Sum, mean, sum of squares and norm: their arguments and cases."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.formats import DTYPES, FLOATS, FORMATS, dtype_name
from lowp_kernels.ops.definition import (
    BOTH_LAYOUTS,
    ONE_AND_ALL,
    Box,
    Call,
    Entry,
    Op,
    Operand,
    Shape,
    box_at,
    check_flag,
    differing,
    is_integer,
)
from lowp_kernels.ops.reductions_reference import reduce_exactly


def _check_axes(axis: Any, rank: int) -> Shape:
    if axis is None:
        return tuple(range(rank))
    given = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(map(is_integer, given)):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axis!r}")
    if rank == 0 and axis in (0, -1):
        return ()  # As in numpy.sum.
    if not all(-rank <= index < rank for index in given):
        allowed = f"from {-rank} to {rank - 1}" if rank else "None"
        raise np.exceptions.AxisError(f"axis must be {allowed} for a {rank}-d input, not {axis!r}")
    axes = tuple(sorted(int(index) % rank for index in given))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis must name each axis at most once, not {axis!r}")
    return axes


def _check(x: Operand, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Call:
    axes = _check_axes(axis, len(x.shape))
    fmt = FORMATS[x.dtype if dtype is None else dtype_name(dtype, FLOATS)]
    # The core restores the reduced axes, so a kernel is never asked to.
    options = {"axis": axes, "keepdims": False, "dtype": fmt.dtype}
    required = differing(options, axis=tuple(range(len(x.shape))), dtype=DTYPES[x.dtype])
    reduced = tuple(size for index, size in enumerate(x.shape) if index not in axes)
    kept = tuple(1 if index in axes else size for index, size in enumerate(x.shape))
    shape = kept if check_flag("keepdims", keepdims) else reduced
    return Call(options, required, fmt, reduced, shape, combined_axes=axes, gives_scalar=True)


def _sources(call: Call, shape: Shape, index: Shape) -> Box:
    kept = iter(box_at(index))
    return tuple(
        slice(0, n) if a in call.combined_axes else next(kept) for a, n in enumerate(shape)
    )


_SMALL, _MEDIUM, _LARGE, _IMAGES = (257, 300), (1024, 1024), (4096, 4096), (16, 64, 32, 32)
_COMMON = ("bfloat16", "float16", "float32")


def _selection(op: str) -> Iterator[Entry]:
    if op == "sum":
        for dtype in _COMMON:
            for axis in (None, 0, 1):
                yield Entry(dtype, _MEDIUM, {"axis": axis}, threads=ONE_AND_ALL)
        yield Entry("bfloat16", _LARGE, threads=("all",))
        yield Entry("float64", _MEDIUM, {"axis": 1})
        yield Entry("float8_e4m3fn", _MEDIUM, {"dtype": "float32"})
        yield Entry("bfloat16", _SMALL, {"axis": 1}, ("remainder", "midpoints", "special"))
        yield Entry("bfloat16", (16, 4096), {"axis": 1}, ("one_sign",))
        yield Entry("float16", _MEDIUM, inputs=("cancelling",), threads=("all",))
        yield Entry("float32", _SMALL, {"axis": 0}, ("one_sign", "wide"))
    elif op == "mean":
        yield Entry(
            "bfloat16", _IMAGES, {"axis": (2, 3)}, layouts=BOTH_LAYOUTS, threads=ONE_AND_ALL
        )
        yield Entry("float32", (2**19, 2), {"axis": 0}, ("constant",))
        yield Entry("float16", _SMALL, {"axis": 1}, ("offset",))
    elif op == "sum_of_squares":
        yield Entry("bfloat16", _MEDIUM, {"axis": 1}, threads=ONE_AND_ALL)
        yield Entry("float16", _IMAGES, {"axis": (0, 2, 3)}, layouts=("channels_last",))
        yield Entry("float32", _SMALL, {"axis": 1})
    else:
        yield Entry("bfloat16", _MEDIUM, {"axis": 1})
        yield Entry("float32", _MEDIUM, inputs=("normal", "constant"))
        yield Entry("float32", _SMALL, {"axis": 1}, ("wide", "subnormal"))


def _catalogue(op: str) -> Iterator[Entry]:
    for dtype in FLOATS:
        for axis in (None, 0, 1):
            yield Entry(dtype, _MEDIUM, {"axis": axis}, threads=ONE_AND_ALL)
            if op == "sum" and dtype in _COMMON:
                yield Entry(dtype, _LARGE, {"axis": axis}, threads=ONE_AND_ALL)
        for axis in (0, 1):
            yield Entry(dtype, _SMALL, {"axis": axis}, inputs=None)
        for length in (1, 64, 65):
            yield Entry(dtype, (257, length), {"axis": 1})
        yield Entry(dtype, _IMAGES, {"axis": (2, 3)}, layouts=BOTH_LAYOUTS)


def _define(name: str) -> Op:
    cases = partial(_selection, name), partial(_catalogue, name)
    return Op(name, FLOATS, _check, partial(reduce_exactly, name), *cases, _sources)


REDUCTIONS = tuple(map(_define, ("sum", "mean", "sum_of_squares", "norm")))
