"""Defines a reduction: what arguments are valid, and what results they give."""

from functools import partial

from lowp_kernels.numbers.formats import DTYPES, FLOATS, FORMATS, FormatLike, dtype_name
from lowp_kernels.ops.arguments import differing, validate_axes, validate_flag
from lowp_kernels.ops.op import Box, Call, Op, Operand, Result, Shape, box_at
from lowp_kernels.ops.reductions import cases
from lowp_kernels.ops.reductions.reference import reduce_exactly


def validate_reduction(
    x: Operand, axis: object = None, keepdims: bool = False, dtype: "FormatLike | None" = None
) -> Call:
    """Validate a reduction's options, and give its result. var and logsumexp use this too."""
    axes = validate_axes(axis, len(x.shape))
    fmt = FORMATS[x.dtype if dtype is None else dtype_name(dtype, FLOATS)]
    # Kernels always get keepdims=False. With `reshapes`, their caller puts the axes back.
    options = {"axis": axes, "keepdims": False, "dtype": fmt.dtype}
    # A kernel may lack an option unless it is `required`, by differing from its default here.
    required = differing(options, axis=tuple(range(len(x.shape))), dtype=DTYPES[x.dtype])
    reduced = tuple(size for index, size in enumerate(x.shape) if index not in axes)
    kept = tuple(1 if index in axes else size for index, size in enumerate(x.shape))
    keep = validate_flag("keepdims", keepdims)
    result = Result(fmt, kept if keep else reduced)
    # With `gives_scalar`, a result with no axes is a NumPy scalar, as it is from np.sum.
    return Call([result], options, required, combined_axes=axes, reshapes=keep, gives_scalar=True)


def reduced_sources(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Give the slices of the operand, of this shape, that the result at `index` reduces."""
    kept = iter(box_at(index))
    return tuple(
        slice(0, n) if a in call.combined_axes else next(kept) for a, n in enumerate(shape)
    )


FAMILY = [
    Op(
        name=name,
        dtypes=FLOATS,
        validate=validate_reduction,
        reference=partial(reduce_exactly, name),
        default_cases=partial(cases.default_cases, name),
        extra_cases=partial(cases.extra_cases, name),
        sources=reduced_sources,
    )
    for name in ("sum", "mean", "sum_of_squares", "norm")
]
