"""The math functions and arithmetic: their arguments and cases."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.formats import FLOATS, FORMATS
from lowp_kernels.ops.definition import (
    BOTH_LAYOUTS,
    ONE_AND_ALL,
    Call,
    Entry,
    Op,
    Operand,
    Shape,
    broadcast_sources,
    is_integer,
)
from lowp_kernels.ops.elementwise_reference import evaluate_exactly
from lowp_kernels.support.memory import require_room_for

UNARY = ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "tanh", "erf", "sigmoid")
ARITHMETIC = ("add", "subtract", "multiply", "divide")
_OPERANDS = {"atan2": ("y", "x"), **dict.fromkeys(ARITHMETIC, ("x", "y"))}


def _check_one(x: Operand) -> Call:
    return Call({}, frozenset(), FORMATS[x.dtype], x.shape, x.shape, gives_scalar=True)


def check_second_shape(first: Operand, given: Any, argument: str = "second_shape") -> Shape:
    """By default it is the first operand's."""
    sizes = first.shape if given is None else given
    shape = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    if not all(is_integer(size) and size >= 0 for size in shape):
        raise ValueError(f"{argument} must be sizes, as in 3x1, not {given!r}")
    return tuple(map(int, shape))


def check_two(op: str, names: Sequence[str], first: Operand, second_shape: Any = None) -> Call:
    second = check_second_shape(first, second_shape)
    if max(len(first.shape), len(second)) > 32:
        raise ValueError(f"the operands of {op} may have at most 32 axes")
    try:
        shape = np.broadcast_shapes(first.shape, second)
    except ValueError:
        a, b = names
        raise ValueError(
            f"{a} of shape {first.shape} and {b} of shape {second} do not broadcast in {op}"
        ) from None
    fmt, options = FORMATS[first.dtype], {"second_shape": second}
    if shape not in (first.shape, second):
        require_room_for(shape, fmt.dtype.itemsize, "broadcasting")
    identity = options if second != first.shape else None
    return Call(
        *(options, frozenset(), fmt, shape, shape),
        identity=identity,
        second_shape=second,
        gives_scalar=True,
    )


_SMALL, _MEDIUM, _IMAGES = (257, 65), (1024, 1024), (16, 64, 32, 32)
_SELECTION = {
    "exp": [
        Entry("float32", _MEDIUM, threads=ONE_AND_ALL),
        Entry("bfloat16", _IMAGES, layouts=("channels_last",)),
    ],
    "log": [Entry("float32", _SMALL, inputs=("wide",))],
    "sqrt": [Entry("float16", _SMALL, inputs=("wide",))],
    "sin": [Entry("float32", _SMALL, inputs=("wide",))],
    "cos": [Entry("float32", _SMALL)],
    "tan": [Entry("float32", _SMALL, inputs=("offset",))],
    "atan": [Entry("float32", _SMALL)],
    "tanh": [Entry("float32", _SMALL, inputs=("special",))],
    "erf": [Entry("bfloat16", _SMALL, inputs=("wide",))],
    "sigmoid": [Entry("float32", _SMALL)],
    "atan2": [Entry("float32", _SMALL)],
    "add": [Entry("bfloat16", _MEDIUM)],
    "subtract": [Entry("float16", _SMALL, inputs=("midpoints",))],
    "multiply": [Entry("float32", _SMALL, {"second_shape": _SMALL[1:]})],
    "divide": [Entry("bfloat16", _SMALL, inputs=("wide",))],
}


def _catalogue(op: str) -> Iterator[Entry]:
    for dtype in FLOATS:
        # In float64 every element of the reference is a call to MPFR.
        large = _SMALL if dtype == "float64" else _MEDIUM
        yield Entry(dtype, large, threads=ONE_AND_ALL)
        yield Entry(dtype, _SMALL, inputs=None)
    for length in (1, 64, 65):
        yield Entry("float32", (length,), inputs=("constant",))
    yield Entry("bfloat16", _IMAGES, layouts=BOTH_LAYOUTS, threads=ONE_AND_ALL)
    if op in _OPERANDS:
        for second in ((), _MEDIUM[1:], (_MEDIUM[0], 1)):
            yield Entry("float32", _MEDIUM, {"second_shape": second})
        yield Entry("bfloat16", _IMAGES, {"second_shape": (64, 1, 1)}, layouts=BOTH_LAYOUTS)


def _define(name: str) -> Op:
    return Op(
        *(
            name,
            FLOATS,
            partial(check_two, name, _OPERANDS[name]) if name in _OPERANDS else _check_one,
        ),
        *(partial(evaluate_exactly, name), _SELECTION[name].copy, partial(_catalogue, name)),
        broadcast_sources,
        operands=_OPERANDS.get(name, ("x",)),
        is_elementwise=True,
        needs_positive=name in ("log", "sqrt"),
    )


ELEMENTWISE = tuple(map(_define, (*UNARY, *_OPERANDS)))
