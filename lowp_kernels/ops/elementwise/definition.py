"""The op of each record in functions.py, with the cases that they all have."""

from collections.abc import Iterator
from functools import partial

from lowp_kernels.numbers.formats import FLOATS, FORMATS
from lowp_kernels.ops.arguments import check_broadcast
from lowp_kernels.ops.elementwise.functions import FUNCTIONS, IMAGES, MEDIUM, SMALL, Function
from lowp_kernels.ops.elementwise.reference import evaluate_exactly
from lowp_kernels.ops.op import (
    BOTH_LAYOUTS,
    ONE_AND_ALL,
    Call,
    Elementwise,
    Entry,
    Op,
    Operand,
    Result,
)


def _catalogue(function: Function) -> Iterator[Entry]:
    for dtype in FLOATS:
        # In float64 every element of the reference is a call to MPFR.
        yield Entry(dtype, SMALL if dtype == "float64" else MEDIUM, threads=ONE_AND_ALL)
        yield Entry(dtype, SMALL, inputs=None)
    for length in (1, 64, 65):
        yield Entry("float32", (length,), inputs=("constant",))
    yield Entry("bfloat16", IMAGES, layouts=BOTH_LAYOUTS, threads=ONE_AND_ALL)
    for name in function.operands[1:]:
        for shape in ((), MEDIUM[1:], (MEDIUM[0], 1)):
            yield Entry("float32", MEDIUM, {f"{name}.shape": shape})
        yield Entry("bfloat16", IMAGES, {f"{name}.shape": (64, 1, 1)}, layouts=BOTH_LAYOUTS)


def _define(function: Function) -> Op:
    def check(*operands: Operand) -> Call:
        shape = check_broadcast(function.name, function.operands, operands)
        return Call([Result(FORMATS[operands[0].dtype], shape)], gives_scalar=True)

    return Op(
        name=function.name,
        dtypes=FLOATS,
        operands=function.operands,
        check=check,
        reference=partial(evaluate_exactly, function),
        selection=lambda: function.selection,
        catalogue=partial(_catalogue, function),
        elementwise=Elementwise(function.hard_inputs, ["float64"], function.gives_angle),
        domain_start=function.domain_start,
    )


FAMILY = list(map(_define, FUNCTIONS))
