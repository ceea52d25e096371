"""Validation that several ops share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowp_kernels.numbers.formats import DTYPES
from lowp_kernels.ops.op import Operand, Shape, is_integer
from lowp_kernels.support.memory import require_room_for
from lowp_kernels.support.names import listing


def check_flag(argument: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def check_sizes(argument: str, value: Any, count: int, least: int = 1) -> Shape:
    """One size for each of `count` axes, from one for all or a sequence."""
    sizes = value if isinstance(value, tuple | list) else (value,) * count
    if not all(map(is_integer, sizes)):
        raise TypeError(f"{argument} must be an integer, or one per axis, not {value!r}")
    if len(sizes) != count or min(sizes) < least:
        raise ValueError(f"{argument} must be {count} sizes of at least {least}, not {value!r}")
    return tuple(map(int, sizes))


def differing(options: Mapping[str, Any], /, **neutral: Any) -> frozenset[str]:
    """The names of the options that do not have their neutral value."""
    return frozenset(name for name, value in neutral.items() if options[name] != value)


def check_broadcast(op: str, names: Sequence[str], operands: Sequence[Operand]) -> Shape:
    """The shape that the operands broadcast to."""
    shapes = [operand.shape for operand in operands]
    if len(shapes) == 1:
        return shapes[0]
    if max(map(len, shapes)) > 32:
        raise ValueError(f"the operands of {op} may have at most 32 axes")
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        each = listing(map("{} of shape {}".format, names, shapes))
        raise ValueError(f"{each} do not broadcast in {op}") from None
    if shape not in shapes:
        require_room_for(shape, DTYPES[operands[0].dtype].itemsize, "broadcasting")
    return shape
