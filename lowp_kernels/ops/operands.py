"""What users give an op, as arrays. Python numbers follow NumPy's rules."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lowp_kernels.arrays import as_numpy
from lowp_kernels.formats import FORMATS, Array, Format, dtype_name
from lowp_kernels.ops.definition import Op
from lowp_kernels.rounding import round_units, units_of_floats, units_of_ratios
from lowp_kernels.support.fpenv import ieee_arithmetic
from lowp_kernels.support.names import suggestion

_NUMBERS = (bool, int, float)
"""Not their subclasses: numpy.float64 has a format of its own."""


@ieee_arithmetic()
def _in_format(number: float, fmt: Format) -> Array:
    if isinstance(number, int):
        units = units_of_ratios([(number, 1, 0)], fmt)
    else:
        units = units_of_floats(np.array([number]), fmt)
    return round_units(units, fmt).values.reshape(())


def operand_of(op: Op, x: Any) -> Array:
    if type(x) is int and op.is_elementwise and "int64" not in op.dtypes:
        return _in_format(x, FORMATS["float64"])
    return as_numpy(x, op.operands[0])


def pair_of(op: Op, a: Any, b: Any, as_array: Callable[..., Any] = as_numpy) -> tuple[Any, Any]:
    """Two arrays of one format. A Python number is first rounded to the other's, or to float64."""
    given = dict(zip(op.operands, (a, b), strict=True))
    arrays = {name: as_array(x, name) for name, x in given.items() if type(x) not in _NUMBERS}
    formats = {
        name: dtype_name(x.dtype, op.dtypes, f"the format of {name} in {op.name}")
        for name, x in arrays.items()
    }
    if len(set(formats.values())) > 1:
        both = " and ".join(f"{name} is {fmt}" for name, fmt in formats.items())
        raise TypeError(f"{op.name} takes operands of one format, but {both}: cast one of them")
    fmt = FORMATS[next(iter(formats.values()), "float64")]
    first, second = (arrays[n] if n in arrays else _in_format(x, fmt) for n, x in given.items())
    return first, second


def in_order(op: Op, arguments: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
    """All arguments after the first, by position. A second operand stands for its shape."""
    names = [*op.operands[1:], *op.options[len(op.operands) - 1 :]]
    for name in options:
        if name not in names:
            raise TypeError(f"{op.name} has no option {name!r}. {suggestion(name, names)}")
    given = dict(zip(names, arguments, strict=False))
    if (
        len(arguments) > len(names)
        or given.keys() & options
        or not {*op.operands[1:]} <= {*given, *options}
    ):
        raise TypeError(f"{op.name} takes {' and '.join([op.operands[0], *names])}, once each")
    parameters = inspect.signature(op.check).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    return [{**defaults, **given, **options}[name] for name in names]
