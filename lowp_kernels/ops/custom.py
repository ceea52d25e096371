"""Ops that users define, from a function in float64 or in MPFR."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lowp_kernels.formats import FLOATS, FORMATS, Array, dtype_name
from lowp_kernels.ops import OPS
from lowp_kernels.ops.definition import (
    Box,
    Call,
    Entry,
    Op,
    Operand,
    ReferenceFaultError,
    Shape,
    broadcast_sources,
    check_flag,
)
from lowp_kernels.ops.elementwise import check_second_shape, check_two
from lowp_kernels.ops.elementwise_reference import units_of_mpfr
from lowp_kernels.ops.exact import Exact, chunks
from lowp_kernels.rounding import units_of_floats
from lowp_kernels.support.fpenv import ieee_arithmetic
from lowp_kernels.support.names import choose, with_place

_Function = TypeVar("_Function", bound=Callable[..., Any])

_WORKING_BITS, _TRUSTED_BITS = 320, 256
"""The result is rounded to the second, so that a tie which was reached inexactly is one again."""
_CASE_KEYS = ("shape", "dtype", "input", "layout", "threads")
_RESERVED = (*_CASE_KEYS, "second_shape", "backend", "accuracy")


def _plain(name: str, value: Any) -> Any:
    """An option's value, which a case's id must be able to spell."""
    if isinstance(value, tuple | list):
        return tuple(_plain(name, item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    is_word = isinstance(value, str) and re.fullmatch("[a-z][a-z0-9_-]*", value)
    if not (is_word or value is None or isinstance(value, bool | int | float)):
        raise TypeError(
            f"{name} must be a number, a lower-case word, None or a tuple, not {value!r}"
        )
    return value


class _Definition:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        precision: str,
        elementwise: bool,
        result_shape: Callable[..., Sequence[int]] | None,
    ) -> None:
        self.name, self.function, self.precision = name, function, precision
        self.elementwise, self.result_shape = elementwise, result_shape
        parameters = inspect.signature(function).parameters.values()
        self.operands = tuple(p.name for p in parameters if p.default is p.empty)
        self.defaults = {
            p.name: _plain(p.name, p.default) for p in parameters if p.default is not p.empty
        }
        is_positional = all(
            p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters if p.name in self.operands
        )
        if len(self.operands) not in (1, 2) or not is_positional:
            raise TypeError(
                "its function must take one or two arrays, and then options with defaults"
            )
        if reserved := set(self.defaults) & set(_RESERVED):
            raise TypeError(f"an option cannot be called {reserved.pop()!r}")
        named = ({"second_shape": None} if len(self.operands) > 1 else {}) | self.defaults
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter("_", kind),
                *(inspect.Parameter(n, kind, default=v) for n, v in named.items()),
            ]
        )

    def __call__(self, x: Operand, /, *arguments: Any, **options: Any) -> Call:
        """This is the op's `check`."""
        given = self.__signature__.bind(x, *arguments, **options).arguments
        own = {name: _plain(name, given.get(name, value)) for name, value in self.defaults.items()}
        shape, second = x.shape, None
        if len(self.operands) > 1:
            second = check_second_shape(x, given.get("second_shape"))
            shape = (
                check_two(self.name, self.operands, x, second).shape if self.elementwise else shape
            )
        if self.result_shape:
            shape = tuple(map(int, self.result_shape(x.shape, **own)))
        changed = {name: value for name, value in own.items() if value != self.defaults[name]}
        identity = changed | ({} if second in (None, x.shape) else {"second_shape": second})
        axis = own.get("axis")
        if type(axis) is not int or not -len(x.shape) <= axis < len(x.shape):
            axis = -1
        return Call(
            *(own | {"second_shape": second}, frozenset(changed), FORMATS[x.dtype], shape, shape),
            combined_axes=() if self.elementwise or not x.shape else (axis % len(x.shape),),
            identity=identity,
            second_shape=second,
        )

    def _evaluate(self, call: Call, *operands: Array) -> Array:
        function = partial(self.function, **{name: call.options[name] for name in self.defaults})
        wide = [x.astype(np.float64) for x in operands]
        if self.precision == "float64":
            values = np.asarray(function(*wide))
            if values.dtype != np.float64:
                raise TypeError(f"it returns {values.dtype}, and not float64")
            return values
        import gmpy2

        with gmpy2.context(precision=_WORKING_BITS, emin=-(2**20), emax=2**20):
            numbers = [np.frompyfunc(gmpy2.mpfr, 1, 1)(x) for x in wide]
            each = np.frompyfunc(function, len(wide), 1) if self.elementwise else function
            trusted = np.frompyfunc(lambda value: gmpy2.mpfr(value, _TRUSTED_BITS), 1, 1)
            return np.asarray(trusted(each(*numbers)), object)

    @ieee_arithmetic()
    def reference(self, call: Call, *operands: Array) -> Exact:
        try:
            values = self._evaluate(call, *operands)
            if values.shape != call.shape:
                raise ValueError(
                    f"it returns shape {values.shape}, and not {call.shape}: see result_shape"
                )
        except Exception as error:
            raise ReferenceFaultError(
                f"the reference of {self.name} failed: {with_place(error)}"
            ) from error
        exact = Exact(call.format, call.shape, signed_zeros=self.elementwise, scaled=False)
        flat = values.reshape(-1)
        for part in chunks(flat.size):
            if self.precision == "float64":
                exact.fill(part, units_of_floats(flat[part], call.format))
            else:
                exact.fill(
                    part, units_of_mpfr([(value, False) for value in flat[part]], call.format)
                )
        return exact


def _everything(call: Call, shape: Shape, index: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def _entries(case: Mapping[str, Any], dtypes: Sequence[str]) -> list[Entry]:
    def several(key: str, *default: str) -> tuple[str, ...]:
        value = case.get(key, default)
        return tuple(map(str, value if isinstance(value, tuple | list) else [value]))

    if not isinstance(case, Mapping) or "shape" not in case:
        raise TypeError(f"each case must be a dict with a shape, not {case!r}")
    shape = check_second_shape(Operand("", ()), case["shape"], "shape")
    options = {key: value for key, value in case.items() if key not in _CASE_KEYS}
    rest = several("input", "normal"), several("layout", "contiguous"), several("threads", "1")
    return [
        Entry(dtype_name(name, dtypes), shape, options, *rest) for name in several("dtype", *dtypes)
    ]


def define_op(
    name: str,
    *,
    dtypes: Iterable[Any],
    cases: Iterable[Mapping[str, Any]],
    precision: str = "float64",
    elementwise: bool = False,
    result_shape: Callable[..., Sequence[int]] | None = None,
) -> Callable[[_Function], _Function]:
    """Make the decorated function the reference of a new op, for which backends can have kernels.

    It gets float64 arrays, or with `precision="mpfr"` arrays of gmpy2 numbers: single numbers, if
    the op is `elementwise`. Its parameters with defaults are the op's options.
    """

    def define(function: _Function) -> _Function:
        origin = inspect.getfile(function)
        try:
            if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
                raise ValueError("its name must be lower-case letters, digits and underscores")
            if name in OPS and OPS[name].origin != origin:
                raise ValueError(f"its name is taken by {OPS[name].origin or 'lowp-kernels'}")
            listed = [dtypes] if isinstance(dtypes, str) else dtypes
            formats = tuple(dict.fromkeys(dtype_name(d, FLOATS, "dtypes") for d in listed))
            kind = choose("precision", precision, ("float64", "mpfr"))
            own = _Definition(
                name, function, kind, check_flag("elementwise", elementwise), result_shape
            )
            if not (entries := [entry for case in cases for entry in _entries(case, formats)]):
                raise ValueError("it needs at least one format and one case")
            every_kind = [replace(entry, inputs=None, threads=("1",)) for entry in entries]
            op = Op(
                *(name, formats, own, own.reference, entries.copy, every_kind.copy),
                broadcast_sources if elementwise else _everything,
                *(own.operands, elementwise, kind, origin),
            )
            for entry in entries:
                op.bind(entry.dtype, entry.shape, **entry.options)
        except (TypeError, ValueError) as error:
            raise type(error)(f"op {name!r}: {error}") from None
        OPS[name] = op
        return function

    return define
