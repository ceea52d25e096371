"""Defines the ops `matmul` and `linear`: what arguments are valid, and what results they give.

An operand in `own_formats` may differ in format from the first. `optional` says whether a case has
the operand by default. `unquantize` rewrites a call on quantized operands as one on plain arrays.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from lowp_kernels.numbers.formats import DTYPES, FLOATS, FormatLike, dtype_name
from lowp_kernels.ops.arguments import differing, validate_batches, validate_parameters
from lowp_kernels.ops.op import LAYER_FORMATS, Box, Call, Op, Operand, Shape, box_at, broadcast_box
from lowp_kernels.ops.products import cases, quantized, reference
from lowp_kernels.support.memory import require_room_for

_FLOAT8 = tuple(name for name in FLOATS if DTYPES[name].itemsize == 1)


def _call(op: str, first: Operand, shape: Shape, dtype: str, **fields: Any) -> Call:
    """Describe a product with this result, and raise ValueError if that cannot fit in memory."""
    require_room_for((1, *shape), DTYPES[dtype].itemsize, op)  # The 1 stands for a batch axis.
    return Call([first.result(shape, dtype)], combined_axes=(len(first.shape) - 1,), **fields)


def _validate_matmul(a: Operand, b: Operand, dtype: "FormatLike | None" = None) -> Call:
    if a.dtype != b.dtype and not {a.dtype, b.dtype} <= {*_FLOAT8}:
        both = f"a is {a.dtype} and b is {b.dtype}"
        raise TypeError(f"matmul needs one format, or two of float8, but {both}: cast one of them")
    shapes = f"a of shape {a.shape} and b of shape {b.shape}"
    if not (a.shape and b.shape):
        raise ValueError(f"matmul needs an axis in each operand, not {shapes}")
    if a.shape[-1] != (inner := b.shape[-2:][0]):
        raise ValueError(f"{shapes} cannot be multiplied: {a.shape[-1]} is not {inner}")
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    shape = *validate_batches("matmul", a=a, b=b), *a.shape[-2:-1], *columns
    name = a.dtype if dtype is None else dtype_name(dtype, FLOATS)
    options = {"dtype": DTYPES[name]}
    # A kernel must take `dtype` only if that is not a's format. As in NumPy, two vectors give a
    # scalar and not an array with no axes.
    required = differing(options, dtype=DTYPES[a.dtype])
    return _call("matmul", a, shape, name, options=options, required=required, gives_scalar=True)


def _validate_linear(x: Operand, weight: Operand, bias: Operand | None) -> Call:
    if not x.shape or len(weight.shape) != 2 or x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"x of shape {x.shape} and weight of shape {weight.shape} cannot be multiplied: "
            "linear takes (..., inputs) and (outputs, inputs)"
        )
    # Each must have the format of x or float32. None skips the shape, which was tested above.
    validate_parameters("linear", x, None, weight=weight)
    validate_parameters("linear", x, weight.shape[:1], bias=bias)
    return _call("linear", x, (*x.shape[:-1], weight.shape[0]), x.dtype)


def _linear_shape(name: str, shapes: Mapping[str, Shape], options: Mapping[str, object]) -> Shape:
    """Give an operand its default shape in a case: a square weight, and a bias to match."""
    return shapes["x"][-1:] * 2 if name == "weight" else shapes["weight"][:1]


def _matmul_sources(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Find the part of the named operand that the result reads at this index."""
    if len(shape) == 1:
        return (slice(0, shape[0]),)
    # The result has no axis of columns if b is a vector, and none of rows if a is one.
    # `combined_axes` holds the last axis of a, which is 0 only for a vector.
    if name == "a":
        rows = index if len(index) < len(shape) else index[:-1]
        return (*broadcast_box(shape[:-1], rows), slice(0, shape[-1]))
    batch = index[:-2] if call.combined_axes[0] else index[:-1]
    return (*broadcast_box(shape[:-2], batch), slice(0, shape[-2]), *box_at(index[-1:]))


def _linear_sources(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Find the part of the named operand that the result reads at this index."""
    if name == "bias":
        return box_at(index[-1:])
    return (*box_at(index[:-1] if name == "x" else index[-1:]), slice(0, shape[-1]))


def _flops(call: Call, shapes: Mapping[str, Shape]) -> int:
    """Count a multiplication and an addition for each term of each result. A bias is left out."""
    first_operand = next(iter(shapes.values()))
    return 2 * first_operand[-1] * math.prod(call.shape)


FAMILY = [
    Op(
        name="matmul",
        dtypes=(*LAYER_FORMATS, *_FLOAT8),
        operands=("a", "b"),
        own_formats=frozenset(["b"]),
        operand_shape=lambda name, shapes, options: shapes["a"][-1:] * 2,  # b is square by default.
        validate=_validate_matmul,
        reference=reference.matmul,
        default_cases=partial(cases.default_cases, "matmul"),
        extra_cases=partial(cases.extra_cases, "matmul"),
        sources=_matmul_sources,
        flops=_flops,
        unquantize=quantized.in_float32,
    ),
    Op(
        name="linear",
        dtypes=LAYER_FORMATS,
        operands=("x", "weight", "bias"),
        own_formats=frozenset(["weight", "bias"]),
        optional={"bias": True},
        operand_shape=_linear_shape,
        validate=_validate_linear,
        reference=reference.linear,
        default_cases=partial(cases.default_cases, "linear"),
        extra_cases=partial(cases.extra_cases, "linear"),
        sources=_linear_sources,
        flops=_flops,
    ),
]
