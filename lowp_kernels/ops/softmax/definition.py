"""Defines softmax and its relatives: what arguments are valid, and what results they give."""

from dataclasses import replace
from functools import partial

from lowp_kernels.ops.arguments import differing, is_integer, validate_axes
from lowp_kernels.ops.op import LAYER_FORMATS, Box, Call, Entry, Op, Operand, Shape, box_at
from lowp_kernels.ops.reductions.definition import reduced_sources, validate_reduction
from lowp_kernels.ops.softmax import backward, cases
from lowp_kernels.ops.softmax.reference import logsumexp_exactly, softmax_exactly
from lowp_kernels.ops.steps import backward_op, gradients_of


def _validate(x: Operand, axis: int = -1) -> Call:
    if not is_integer(axis):
        raise TypeError(f"axis must be one integer, not {axis!r}")
    axes = validate_axes(axis, len(x.shape))
    # The axis is counted from the end, so that the default is -1 at any rank, even with no axes.
    options = {"axis": axes[0] - len(x.shape) if axes else -1}
    # `differing` makes a kernel need the option only if it is not -1. `combined_axes` are those
    # along which elements meet in one result.
    return Call([x.result()], options, differing(options, axis=-1), combined_axes=axes)


def _validate_backward(x: Operand, grad: Operand, axis: int = -1) -> Call:
    return replace(_validate(x, axis), results=gradients_of(x, grad))


def _validate_logsumexp(x: Operand, axis: object = None, keepdims: bool = False) -> Call:
    return validate_reduction(x, axis, keepdims)


def _sources(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Slice out the inputs that the result reads at this index: its whole row along the axis."""
    places = enumerate(box_at(index))
    return tuple(slice(0, shape[a]) if a in call.combined_axes else one for a, one in places)


FAMILY = [
    Op(
        name=name,
        dtypes=LAYER_FORMATS,
        validate=validate,
        reference=reference,
        default_cases=partial(cases.default_cases, name),
        extra_cases=partial(cases.extra_cases, name),
        sources=sources,
    )
    for name, validate, reference, sources in (
        # The flag of `softmax_exactly` says whether to take the logarithm.
        ("softmax", _validate, partial(softmax_exactly, False), _sources),
        ("log_softmax", _validate, partial(softmax_exactly, True), _sources),
        ("logsumexp", _validate_logsumexp, logsumexp_exactly, reduced_sources),
    )
]
FAMILY += [
    backward_op(
        forward,
        Entry("bfloat16", shape, {"axis": 1}).in_every_configuration(),
        validate=_validate_backward,
        steps=partial(backward.steps, is_log),
        reference=partial(backward.reference, is_log),
        sources=_sources,
    )
    for forward, is_log, shape in (
        (FAMILY[0], False, (2, 256, 16, 16)),
        (FAMILY[1], True, (2, 21, 32, 32)),
    )
]
