"""A plain function in float64 or in MPFR, as the `check` and the `reference` of an op."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks, exact_from
from lowp_kernels.numbers.arrays import as_tuple
from lowp_kernels.numbers.formats import FLOATS, FORMATS, Array, Format
from lowp_kernels.numbers.rounding import units_of_mpfr
from lowp_kernels.ops.arguments import check_broadcast, differing
from lowp_kernels.ops.op import Call, CaseError, Result
from lowp_kernels.support.names import with_place

_WORKING_BITS, _TRUSTED_BITS = 320, 256
"""The result is rounded to the second, so that a tie which was reached inexactly is one again."""


def _spellable(name: str, value: Any) -> Any:
    """An option's value, which a case's id must be able to spell."""
    if isinstance(value, tuple | list):
        return tuple(_spellable(name, item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    is_word = isinstance(value, str) and re.fullmatch("[a-z][a-z0-9_-]*", value)
    if not (is_word or value is None or isinstance(value, bool | int | float)):
        raise TypeError(
            f"{name} must be a number, a lower-case word, None or a tuple, not {value!r}"
        )
    return value


def operands_of(function: Callable[..., Any]) -> tuple[str, ...]:
    """Its parameters that have no default."""
    needed = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    if not needed or any(p.kind > p.POSITIONAL_OR_KEYWORD for p in needed):
        raise TypeError("its function must name each array, and then take options with defaults")
    return tuple(p.name for p in needed)


@dataclass
class ReferenceFunction:
    name: str
    function: Callable[..., Any]
    main: int
    """The position of the main operand."""
    formats: Mapping[str, Format | None]
    """Of each result, or None for that of the main operand."""
    precision: str
    is_elementwise: bool
    result_shape: Callable[..., Sequence[int]] | None

    def __post_init__(self) -> None:
        self._operands = operands_of(self.function)
        parameters = inspect.signature(self.function).parameters.values()
        positional = [p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in parameters]
        self.__signature__ = inspect.Signature(positional)
        options = positional[len(self._operands) :]
        self._defaults = {p.name: _spellable(p.name, p.default) for p in options}

    def __call__(self, /, *arguments: Any, **options: Any) -> Call:
        """Validate the arguments and return the resolved call."""
        given = self.__signature__.bind(*arguments, **options).arguments
        own = {name: _spellable(name, given.get(name, x)) for name, x in self._defaults.items()}
        operands, shape = arguments[: len(self._operands)], None
        if self.result_shape:
            shape = tuple(map(int, self.result_shape(operands[0].shape, **own)))
        elif self.is_elementwise:
            shape = check_broadcast(self.name, self._operands, operands)
        fmt, rank = FORMATS[operands[self.main].dtype], len(operands[self.main].shape)
        axis = own.get("axis")
        if type(axis) is not int or not -rank <= axis < rank:
            axis = -1
        return Call(
            [Result(own_format or fmt, shape, name) for name, own_format in self.formats.items()],
            own,
            differing(own, **self._defaults),
            combined_axes=() if self.is_elementwise or not rank else (axis % rank,),
        )

    def _run(self, call: Call, operands: Sequence[Array]) -> Any:
        function = partial(self.function, **{name: call.options[name] for name in self._defaults})
        wide = [x.astype(x.dtype if x.dtype.kind in "iub" else np.float64) for x in operands]
        if self.precision == "float64":
            return function(*wide)
        import gmpy2

        with gmpy2.context(precision=_WORKING_BITS, emin=-(2**20), emax=2**20):
            convert = np.frompyfunc(gmpy2.mpfr, 1, 1)
            if self.is_elementwise:
                function = partial(np.frompyfunc(function, len(wide), len(call.results)))
            return function(*(x if x.dtype.kind in "iub" else convert(x) for x in wide))

    def _exact(self, values: Array, result: Result) -> Exact:
        fmt = result.format
        if result.shape not in (None, values.shape):
            raise ValueError(f"{result.name} has shape {values.shape}, and not {result.shape}")
        if self.precision == "float64" or fmt.name not in FORMATS:
            if values.dtype != np.float64 and fmt.name in FLOATS:
                raise TypeError(f"it returns {values.dtype} for {result.name}, and not float64")
            return exact_from(values, fmt, signed_zeros=self.is_elementwise)
        import gmpy2

        exact = Exact(fmt, values.shape, signed_zeros=self.is_elementwise, scaled=False)
        flat = values.reshape(-1)
        for part in chunks(flat.size):
            trusted = [(gmpy2.mpfr(value, _TRUSTED_BITS), False) for value in flat[part].tolist()]
            exact.fill(part, units_of_mpfr(trusted, fmt))
        return exact

    def reference(self, call: Call, *operands: Array) -> list[Exact]:
        try:
            found = self._run(call, operands)
            is_one = len(call.results) == 1 and (self.result_shape or not isinstance(found, tuple))
            values = [found] if is_one else as_tuple(found)
            if len(values) != len(call.results):
                raise TypeError(
                    f"it returns {len(values)}, and `results` names {len(call.results)}"
                )
            return list(map(self._exact, map(np.asarray, values), call.results))
        except Exception as error:
            raise CaseError(f"the reference of {self.name} failed: {with_place(error)}") from error
