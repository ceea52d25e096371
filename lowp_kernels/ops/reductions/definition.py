"""The arguments of a reduction."""

from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.numbers.formats import DTYPES, FLOATS, FORMATS, dtype_name
from lowp_kernels.ops.arguments import check_flag, differing, is_integer
from lowp_kernels.ops.op import Box, Call, Op, Operand, Result, Shape, box_at
from lowp_kernels.ops.reductions import cases
from lowp_kernels.ops.reductions.reference import reduce_exactly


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
    keep = check_flag("keepdims", keepdims)
    result = Result(fmt, kept if keep else reduced)
    return Call([result], options, required, combined_axes=axes, reshapes=keep, gives_scalar=True)


def _sources(call: Call, shape: Shape, index: Shape) -> Box:
    kept = iter(box_at(index))
    return tuple(
        slice(0, n) if a in call.combined_axes else next(kept) for a, n in enumerate(shape)
    )


FAMILY = [
    Op(
        name=name,
        dtypes=FLOATS,
        check=_check,
        reference=partial(reduce_exactly, name),
        default_cases=partial(cases.selection, name),
        extra_cases=partial(cases.catalogue, name),
        sources=_sources,
    )
    for name in ("sum", "mean", "sum_of_squares", "norm")
]
