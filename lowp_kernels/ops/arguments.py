"""What users give an op: its operands as arrays, and the checks that several ops' options share."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import ALL_FORMATS, DTYPES, FORMATS, Array, Format
from lowp_kernels.numbers.quantized import Quantized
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


def has_quantized(op: Op, given: Sequence[Any]) -> bool:
    """Whether an operand is quantized, or ought to be."""
    return op.quantized == "takes" or Quantized in map(type, given)


def unquantized(op: Op, given: Sequence[Any], options: Sequence[Any]) -> tuple[Any, Any]:
    """The operands and the options' values, as the op's kernels take them."""
    if not (op.unquantize and has_quantized(op, given)):
        return given, options
    pairs = zip(op.operands, given, strict=True)
    return op.unquantize([x if type(x) is Quantized else as_numpy(x, n) for n, x in pairs], options)


def as_operands(op: Op, given: Sequence[Any], as_array: Callable[..., Any] = as_numpy) -> list[Any]:
    """A Python number is rounded to the format of the arrays beside it, or else to float64."""
    if has_quantized(op, given):
        pairs = list(zip(op.operands, given, strict=True))
        for name, x in pairs:
            op.require_kind(name, isinstance(x, Quantized))
        return [x if isinstance(x, Quantized) else as_array(x, name) for name, x in pairs]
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
    fmt = ALL_FORMATS[next(shared, "float64")]
    return [arrays[name] if name in arrays else _in_format(x, fmt) for name, x in named.items()]


def in_order(
    op: Op, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], list[Any]]:
    """The operands, and then the value of every option."""
    names = [*dict.fromkeys([*op.positional, *op.operands, *op.defaults])]
    op.require_options(keywords, names)
    given = dict(zip(names, arguments, strict=False))
    values = {**dict.fromkeys(op.optional), **op.defaults, **given, **keywords}
    if len(arguments) > len(names) or given.keys() & keywords or len(values) < len(names):
        missing = "".join(f"; {name} is missing" for name in names if name not in values)
        raise TypeError(f"{op.name} takes {listing(names)}, once each{missing}")
    return [values[name] for name in op.operands], [values[name] for name in op.defaults]


def validate_flag(argument: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{argument} must be True or False, not {value!r}")
    return bool(value)


def validate_sizes(argument: str, value: Any, count: int, least: int = 1) -> Shape:
    """One size for each of `count` axes, from one for all or a sequence."""
    sizes = value if isinstance(value, tuple | list) else (value,) * count
    if not all(map(is_integer, sizes)):
        raise TypeError(f"{argument} must be an integer, or one per axis, not {value!r}")
    if len(sizes) != count or min(sizes) < least:
        raise ValueError(f"{argument} must be {count} sizes of at least {least}, not {value!r}")
    return tuple(map(int, sizes))


def validate_axes(axis: Any, rank: int) -> Shape:
    """None stands for all of them."""
    if axis is None:
        return tuple(range(rank))
    given = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(map(is_integer, given)):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axis!r}")
    if rank == 0 and axis in (0, -1):
        return ()  # As in numpy.sum.
    if not all(-rank <= index < rank for index in given):
        allowed = f"from {-rank} to {rank - 1}" if rank else "None"
        raise np.exceptions.AxisError(f"axis must be {allowed} for a {rank}-d input, not {axis!r}")
    axes = tuple(sorted(int(index) % rank for index in given))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis must name each axis at most once, not {axis!r}")
    return axes


def validate_real(argument: str, value: Any, least: float = -math.inf) -> float:
    """A finite number, as a float64."""
    if not (is_integer(value) or isinstance(value, float | np.floating)):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    if not (abs(value) <= sys.float_info.max and value >= least):
        limit = f" and at least {least:g}" * math.isfinite(least)
        raise ValueError(f"{argument} must be finite{limit}, not {value!r}")
    return float(value) + 0.0


def validate_parameters(op: str, x: Operand, shape: Shape | None, **given: Operand | None) -> None:
    """A weight or a bias has the format of x, or float32."""
    for name, operand in given.items():
        if operand and operand.dtype not in (x.dtype, "float32"):
            allowed = " or ".join(dict.fromkeys([x.dtype, "float32"]))
            raise TypeError(f"{name} of {op} must be {allowed}, not {operand.dtype}")
        if operand and shape not in (None, operand.shape):
            raise ValueError(f"{name} of {op} must have the shape {shape}, not {operand.shape}")


def differing(options: Mapping[str, Any], /, **neutral: Any) -> frozenset[str]:
    """The names of the options that do not have their neutral value."""
    return frozenset(name for name, value in neutral.items() if options[name] != value)


def validate_broadcast(op: str, names: Sequence[str], operands: Sequence[Operand]) -> Shape:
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


def validate_batches(op: str, **matrices: Operand) -> Shape:
    """The shape that the axes before the last two broadcast to."""
    try:
        return np.broadcast_shapes(*(x.shape[:-2] for x in matrices.values()))
    except ValueError:
        each = listing(f"{name} of shape {x.shape}" for name, x in matrices.items())
        raise ValueError(f"the batch axes of {each} do not broadcast in {op}") from None


def validate_shape(argument: str, given: Any) -> Shape:
    shape = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(is_integer(size) and size >= 0 for size in shape):
        raise ValueError(f"{argument} must be sizes, as in 3x1, not {given!r}")
    return tuple(map(int, shape))


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
