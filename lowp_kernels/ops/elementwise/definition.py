"""Defines an elementwise op for each record in functions.py."""

from functools import partial

from lowp_kernels.numbers.formats import FLOATS, FORMATS
from lowp_kernels.ops.arguments import validate_broadcast
from lowp_kernels.ops.elementwise.cases import catalogue, selection
from lowp_kernels.ops.elementwise.functions import FUNCTIONS, Function
from lowp_kernels.ops.elementwise.reference import evaluate_exactly
from lowp_kernels.ops.op import Call, Elementwise, Op, Operand, Result


def _define(function: Function) -> Op:
    def validate(*operands: Operand) -> Call:
        shape = validate_broadcast(function.name, function.operands, operands)
        return Call([Result(FORMATS[operands[0].dtype], shape)], gives_scalar=True)

    return Op(
        name=function.name,
        dtypes=FLOATS,
        operands=function.operands,
        validate=validate,
        reference=partial(evaluate_exactly, function),
        default_cases=partial(selection, function),
        extra_cases=partial(catalogue, function),
        elementwise=Elementwise(function.hard_inputs, ["float64"], function.gives_angle),
        domain_start=function.domain_start,
    )


FAMILY = list(map(_define, FUNCTIONS))
