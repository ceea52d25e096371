"""Defines attention: what arguments are valid, and the shape of the result.

It is softmax(scale * query @ key.T + mask) @ value, with operands of shape (..., tokens, size).
A boolean mask adds -inf where it is False. reference.py has the corner cases.
"""

import math
from collections.abc import Mapping

import numpy as np

from lowp_kernels.ops.arguments import differing, validate_batches, validate_flag, validate_real
from lowp_kernels.ops.attention import cases
from lowp_kernels.ops.attention.reference import attend_exactly
from lowp_kernels.ops.op import LAYER_FORMATS, Box, Call, Op, Operand, Shape, box_at, broadcast_box
from lowp_kernels.support.memory import require_room_for


def _validate_mask(mask: Operand, dtype: str, scores: Shape) -> None:
    if mask.dtype not in (allowed := dict.fromkeys(["bool", dtype, "float32"])):
        raise TypeError(f"mask of attention must be one of {', '.join(allowed)}, not {mask.dtype}")
    try:
        np.broadcast_to(np.broadcast_to(0, mask.shape), scores)
    except ValueError:
        problem = f"mask of shape {mask.shape} does not broadcast to the scores' shape, {scores}"
        raise ValueError(problem) from None


def _validate(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Call:
    given = {"query": query, "key": key, "value": value}
    for name, x in given.items():
        if len(x.shape) < 2:
            raise ValueError(f"{name} of attention needs 2 or more axes, not the shape {x.shape}")
    for one, other, axis, what in (("query", "key", -1, "size"), ("key", "value", -2, "length")):
        if given[one].shape[axis] != given[other].shape[axis]:
            both = f"{one} of shape {given[one].shape} and {other} of shape {given[other].shape}"
            raise ValueError(f"{both} must have the same {what}, on axis {axis}")
    rows = *validate_batches("attention", **given), query.shape[-2]
    if mask:
        _validate_mask(mask, query.dtype, (*rows, key.shape[-2]))
    usual = 1 / math.sqrt(query.shape[-1] or 1)
    options = {
        "is_causal": validate_flag("is_causal", is_causal),
        "scale": usual if scale is None else validate_real("scale", scale),
    }
    result = query.result((*rows, value.shape[-1]))
    require_room_for((1, *rows, value.shape[-1]), result.format.dtype.itemsize, "attention")
    # A kernel whose signature lacks `is_causal` or `scale` still serves calls with the usual value.
    required = differing(options, is_causal=False, scale=usual)
    # Hard kinds of input, such as cancelling terms, are laid along these axes of the query.
    return Call([result], options, required, combined_axes=(len(query.shape) - 1,))


def _operand_shape(name: str, shapes: Mapping[str, Shape], options: Mapping[str, object]) -> Shape:
    """Give an operand of a case its shape, from those of the operands before it."""
    if name == "mask":
        return *shapes["query"][-2:-1], *shapes["key"][-2:-1]
    return shapes["query" if name == "key" else "key"]


def _sources(call: Call, name: str, shape: Shape, index: Shape) -> Box:
    """Give the slices of the named operand that one element of the result, at `index`, reads."""
    if name in ("query", "mask"):
        return (*broadcast_box(shape[:-1], index[:-1]), *(slice(0, n) for n in shape[-1:]))
    last = box_at(index[-1:]) if name == "value" else (slice(0, shape[-1]),)
    return (*broadcast_box(shape[:-2], index[:-2]), slice(0, shape[-2]), *last)


def _flops(call: Call, shapes: Mapping[str, Shape]) -> int:
    """Count the operations of the two products, less the scores that `is_causal` hides."""
    *batch, queries, value_size = call.shape
    keys, key_size = shapes["key"][-2:]
    scores = queries * keys
    if call.options["is_causal"]:  # Query i sees the first i + 1 keys, or all if there are fewer.
        triangle = min(queries, keys)
        scores = triangle * (triangle + 1) // 2 + (queries - triangle) * keys
    return 2 * math.prod(batch) * scores * (key_size + value_size)


FAMILY = [
    Op(
        name="attention",
        dtypes=LAYER_FORMATS,
        operands=("query", "key", "value", "mask"),
        own_formats=frozenset(["mask"]),  # It need not have the query's format.
        optional={"mask": False},  # It may be None, and a case has none unless it asks.
        operand_shape=_operand_shape,
        validate=_validate,
        reference=attend_exactly,
        default_cases=cases.default_cases,
        extra_cases=cases.extra_cases,
        sources=_sources,
        flops=_flops,
    )
]
