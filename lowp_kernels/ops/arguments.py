"""What users give an op, as arrays. Python numbers follow NumPy's rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import FORMATS, Array, Format
from lowp_kernels.numbers.rounding import round_units, units_of_floats, units_of_ratios
from lowp_kernels.ops.op import Op
from lowp_kernels.support.fpenv import ieee_arithmetic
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
        raise TypeError(f"{op.name} takes {listing(names)}, once each")
    return [values[name] for name in op.operands], [values[name] for name in op.defaults]
