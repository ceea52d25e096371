"""What users give an op: its operands as arrays, and the checks that several ops' options share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import DTYPES, FORMATS, Array, Format
from lowp_kernels.numbers.rounding import round_units, units_of_floats, units_of_ratios
from lowp_kernels.ops.op import Op, Operand, Shape
from lowp_kernels.support.fpenv import ieee_arithmetic
from lowp_kernels.support.memory import require_room_for
from lowp_kernels.support.names import listing

_NUMBERS = (bool, int, float)
"""Not their subclasses: numpy.float64 has a format of its own."""


@ieee_arithmetic()
def _in_format(number: float, fmt: Format) -> Array:
    if isinstance(number, int):
        units = units_of_ratios([(number, 1, 0)], fmt)
    else:
        units = units_of_floats(np.array([number]), fmt)
    return round_units(units, fmt).values.reshape(())


def as_operands(op: Op, given: Sequence[Any], as_array: Callable[..., Any] = as_numpy) -> list[Any]:
    """A Python number is rounded to the format of the arrays beside it, or else to float64."""
    if len(given) == 1:
        is_real = type(given[0]) is int and op.elementwise and "int64" not in op.dtypes
        return [_in_format(given[0], FORMATS["float64"]) if is_real else as_array(*given, op.main)]
    named = dict(zip(op.operands, given, strict=True))
    arrays = {
        name: as_array(x, name)
        for name, x in named.items()
        if type(x) not in _NUMBERS or name in op.own_formats
    }
    shared = (op.format_of(n, x.dtype) for n, x in arrays.items() if n not in op.own_formats)
    fmt = FORMATS[next(shared, "float64")]
    return [arrays[name] if name in arrays else _in_format(x, fmt) for name, x in named.items()]


def in_order(
    op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], list[Any]]:
    """The operands, and then the value of every option."""
    names = [*op.operands, *op.defaults]
    op.require_options(keywords, names)
    given = dict(zip(names, arguments, strict=False))
    values = {**op.defaults, **given, **keywords}
    if len(arguments) > len(names) or given.keys() & keywords or len(values) < len(names):
        missing = "".join(f"; {name} is missing" for name in names if name not in values)
        raise TypeError(f"{op.name} takes {listing(names)}, once each{missing}")
    return [values[name] for name in op.operands], [values[name] for name in op.defaults]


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


def check_shape(argument: str, given: Any) -> Shape:
    shape = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(is_integer(size) and size >= 0 for size in shape):
        raise ValueError(f"{argument} must be sizes, as in 3x1, not {given!r}")
    return tuple(map(int, shape))


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
