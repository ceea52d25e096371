"""Defines the variance and the norms: what arguments are valid, and what results they give.

A call's `required` names the options that differ from their defaults: a kernel is chosen only if it
takes all of them. `combined_axes` are the axes of x along which elements meet in one result.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from lowp_kernels.ops.arguments import (
    differing,
    is_integer,
    validate_parameters,
    validate_real,
    validate_shape,
)
from lowp_kernels.ops.norms import backward, cases, reference
from lowp_kernels.ops.op import (
    LAYER_FORMATS,
    ONE_AND_ALL,
    Box,
    Call,
    Entry,
    Op,
    Operand,
    Shape,
    box_at,
)
from lowp_kernels.ops.reductions.definition import reduced_sources, validate_reduction
from lowp_kernels.ops.steps import backward_op, gradients_of

_EPS = 1e-5
"""torch's default for layer and group norm."""
RMS_EPS = 2.0**-23
"""torch's default for RMS norm: the epsilon of float32, in which it computes all our formats."""


def _validate_var(
    x: Operand, axis: object = None, correction: float = 0, keepdims: bool = False
) -> Call:
    call, value = validate_reduction(x, axis, keepdims), validate_real("correction", correction)
    options = {**call.options, "correction": int(value) if value.is_integer() else value}
    return replace(call, options=options, required=call.required | differing(options, correction=0))


def _normalized(shape: Shape, given: object) -> Shape:
    return shape[-1:] if given is None else validate_shape("normalized_shape", given)


def _over_last_axes(
    op: str, x: Operand, given: object, eps: object, usual: float, **parameters: Operand | None
) -> Call:
    """Validate a layer or RMS norm. `given` is its normalized_shape, `usual` its default eps."""
    shape = _normalized(x.shape, given)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"normalized_shape must be the last sizes of x, one or more: it is {shape}, "
            f"and x has the shape {x.shape}"
        )
    validate_parameters(op, x, shape, **parameters)
    options = {"normalized_shape": shape, "eps": validate_real("eps", eps, 0)}
    required = differing(options, normalized_shape=x.shape[-1:], eps=usual)
    axes = tuple(range(len(x.shape)))[-len(shape) :]
    return Call([x.result()], options, required, combined_axes=axes)


def _validate_layer_norm(
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    normalized_shape: object = None,
    eps: float = _EPS,
) -> Call:
    return _over_last_axes("layer_norm", x, normalized_shape, eps, _EPS, weight=weight, bias=bias)


def _validate_rms_norm(
    x: Operand, weight: Operand | None, normalized_shape: object = None, eps: float | None = None
) -> Call:
    eps = RMS_EPS if eps is None else eps
    return _over_last_axes("rms_norm", x, normalized_shape, eps, RMS_EPS, weight=weight)


def _validate_group_norm(
    x: Operand, weight: Operand | None, bias: Operand | None, num_groups: int = 1, eps: float = _EPS
) -> Call:
    if len(x.shape) < 2:
        raise ValueError(f"x of group_norm needs a batch and a channel axis, not shape {x.shape}")
    if not is_integer(num_groups):
        raise TypeError(f"num_groups must be an integer, not {num_groups!r}")
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"num_groups must divide the {x.shape[1]} channels of x, not {num_groups}")
    validate_parameters("group_norm", x, x.shape[1:2], weight=weight, bias=bias)
    options = {"num_groups": int(num_groups), "eps": validate_real("eps", eps, 0)}
    required, axes = differing(options, num_groups=1, eps=_EPS), tuple(range(1, len(x.shape)))
    return Call([x.result()], options, required, combined_axes=axes)


def _validate_layer_norm_backward(
    x: Operand,
    grad: Operand,
    weight: Operand | None,
    normalized_shape: object = None,
    eps: float = _EPS,
) -> Call:
    call = _validate_layer_norm(x, weight, None, normalized_shape, eps)
    return replace(call, results=gradients_of(x, grad, weight))


def _validate_rms_norm_backward(
    x: Operand,
    grad: Operand,
    weight: Operand | None,
    normalized_shape: object = None,
    eps: float | None = None,
) -> Call:
    call = _validate_rms_norm(x, weight, normalized_shape, eps)
    return replace(call, results=gradients_of(x, grad, weight))


def _validate_group_norm_backward(
    x: Operand, grad: Operand, weight: Operand | None, num_groups: int = 1, eps: float = _EPS
) -> Call:
    call = _validate_group_norm(x, weight, None, num_groups, eps)
    return replace(call, results=gradients_of(x, grad, weight))


def _trailing_shape(name: str, shapes: Mapping[str, Shape], options: Mapping[str, object]) -> Shape:
    """Give the shape of the weight or the bias in a case of layer or RMS norm."""
    return _normalized(shapes["x"], options.get("normalized_shape"))


def _row_sources(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Find the part of the named operand that the result reads at this index."""
    first = call.combined_axes[0]
    if name != "x":
        return box_at(index[first:])
    return (*box_at(index[:first]), *(slice(0, size) for size in shape[first:]))


def _group_sources(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Find the part of the named operand that the result reads at this index."""
    if name != "x":
        return box_at(index[1:2])
    width = shape[1] // call.options["num_groups"]
    start = index[1] // width * width
    return (*box_at(index[:1]), slice(start, start + width), *(slice(0, n) for n in shape[2:]))


def _define(name: str, *parameters: str, **fields: Any) -> Op:
    """Define an op on x, whose `parameters` are optional operands that may have another format."""
    return Op(
        name=name,
        dtypes=LAYER_FORMATS,
        operands=("x", *parameters),
        own_formats=frozenset(parameters),
        optional=dict.fromkeys(parameters, True),  # True: a case has the operand by default.
        default_cases=partial(cases.default_cases, name),
        extra_cases=partial(cases.extra_cases, name),
        **fields,
    )


_by_rows = partial(
    _define,
    positional=("x", "normalized_shape"),
    operand_shape=_trailing_shape,
    sources=_row_sources,
)
"""Defines a norm over the last axes. `positional` is the order of torch's first arguments."""

FAMILY = [
    _define("var", validate=_validate_var, reference=reference.var, sources=reduced_sources),
    _by_rows(
        "layer_norm",
        "weight",
        "bias",
        validate=_validate_layer_norm,
        reference=reference.layer_norm,
    ),
    _by_rows("rms_norm", "weight", validate=_validate_rms_norm, reference=reference.rms_norm),
    _define(
        "group_norm",
        "weight",
        "bias",
        positional=("x", "num_groups"),
        operand_shape=lambda name, shapes, options: shapes["x"][1:2],
        validate=_validate_group_norm,
        reference=reference.group_norm,
        sources=_group_sources,
    ),
]
FAMILY += [
    backward_op(
        forward,
        usual,
        validate=validate,
        steps=partial(backward.steps, forward.name != "rms_norm"),
        reference=partial(backward.reference, forward.name != "rms_norm"),
    )
    for forward, usual, validate in (
        (
            FAMILY[1],
            Entry("bfloat16", (128, 768), threads=ONE_AND_ALL),
            _validate_layer_norm_backward,
        ),
        (
            FAMILY[2],
            Entry("bfloat16", (128, 768), threads=ONE_AND_ALL),
            _validate_rms_norm_backward,
        ),
        (
            FAMILY[3],
            Entry("bfloat16", (2, 64, 32, 32), {"num_groups": 32}).in_every_configuration(),
            _validate_group_norm_backward,
        ),
    )
]
