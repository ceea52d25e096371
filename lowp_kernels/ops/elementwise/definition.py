"""Defines an elementwise op for each record in functions.py, with the cases that they all have."""

from collections.abc import Iterator
from functools import partial

from lowp_kernels.numbers.formats import FLOATS
from lowp_kernels.ops.arguments import validate_broadcast
from lowp_kernels.ops.elementwise.functions import FUNCTIONS, IMAGES, MEDIUM, SMALL, Function
from lowp_kernels.ops.elementwise.reference import evaluate_exactly
from lowp_kernels.ops.op import BOTH_LAYOUTS, ONE_AND_ALL, Call, Elementwise, Entry, Op, Operand

_FEW_IMAGES = (4, 64, 32, 32)


def _default_cases(function: Function) -> Iterator[Entry]:
    """Yield the function's own cases, and one in both layouts, on one thread and on all."""
    yield from function.default_cases
    yield Entry(function.default_cases[0].dtype, _FEW_IMAGES).in_every_configuration()


def _extra_cases(function: Function) -> Iterator[Entry]:
    """Yield the cases that naming the op adds: MEDIUM ones for speed, and SMALL ones for error."""
    for dtype in FLOATS:
        # In float64 every element of the reference is a call to MPFR.
        yield Entry(dtype, SMALL if dtype == "float64" else MEDIUM, threads=ONE_AND_ALL)
        yield Entry(dtype, SMALL, inputs=None)  # None asks for each kind of input.
    for length in (1, 64, 65):  # Less than a vector, whole vectors, and one element more.
        yield Entry("float32", (length,), inputs=("constant",))
    yield Entry("bfloat16", IMAGES).in_every_configuration()
    # A second operand is broadcast: as a scalar, a row, a column, and one value for each channel.
    for name in function.operands[1:]:
        for shape in ((), MEDIUM[1:], (MEDIUM[0], 1)):
            yield Entry("float32", MEDIUM, {f"{name}.shape": shape})
        yield Entry("bfloat16", IMAGES, {f"{name}.shape": (64, 1, 1)}, layouts=BOTH_LAYOUTS)


def _define(function: Function) -> Op:
    def validate(*operands: Operand) -> Call:
        shape = validate_broadcast(function.name, function.operands, operands)
        # `gives_scalar` makes a result with no axes a NumPy scalar, as NumPy's own functions do.
        return Call([operands[0].result(shape)], gives_scalar=True)

    return Op(
        name=function.name,
        dtypes=FLOATS,
        operands=function.operands,
        validate=validate,
        reference=partial(evaluate_exactly, function),
        default_cases=partial(_default_cases, function),
        extra_cases=partial(_extra_cases, function),
        # The list has the formats whose reference is slow, so that a sweep takes fewer samples.
        elementwise=Elementwise(function.hard_inputs, ["float64"], function.gives_angle),
        domain_start=function.domain_start,
    )


FAMILY = list(map(_define, FUNCTIONS))
