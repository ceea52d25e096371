"""The function that a user gives to `define_op`, as the `validate` and the `reference` of an op.

It runs in float64, or in MPFR, and its results are taken as exact. *Eager* means written in torch.
`Widening` runs such code in float64 whatever casts it makes. A *cotangent* is the gradient that
reaches a result, and a result's *scale* is the magnitude at which the figure `scaled_ulp` takes its
ULP.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import gmpy2
import numpy as np

from lowp_kernels.accuracy.exact import Exact, chunks, exact_from
from lowp_kernels.accuracy.noise import response
from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.numbers.arrays import as_numpy, as_tuple, numpy_to_tensor, torch_dtype
from lowp_kernels.numbers.formats import ALL_FLOATS, FORMATS, Array, Format, result_format
from lowp_kernels.numbers.gradients import as_variables, cotangent, gradients, has_gradient
from lowp_kernels.numbers.rounding import units_of_mpfr
from lowp_kernels.numbers.trees import map_leaves
from lowp_kernels.ops.arguments import differing, validate_broadcast, validate_flag
from lowp_kernels.ops.op import Call, CaseError, Result, Shape
from lowp_kernels.support.names import with_place

GRAD = "grad"
"""The option of a case that asks for the backward pass."""
_WORKING_BITS = 320  # A rough choice, which leaves 64 bits for the function's own roundings.
_TRUSTED_BITS = 256
"""An MPFR result is rounded to this many bits, so that a tie reached inexactly is a tie again."""


def _spellable(name: str, value: object) -> object:
    """Normalise an option's value, and raise TypeError unless a case's id can spell it."""
    if isinstance(value, tuple | list):
        return tuple(_spellable(name, item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    is_word = isinstance(value, str) and re.fullmatch("[a-z][a-z0-9_-]*", value)
    if not (is_word or value is None or isinstance(value, bool | int | float)):
        raise TypeError(
            f"{name} must be a number, a lower-case word, None or a tuple, not {value!r}"
        )
    return value


def operands_of(function: Callable[..., object]) -> tuple[str, ...]:
    """Name a function's operands, which are its parameters that have no default."""
    needed = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    if not needed or any(p.kind > p.POSITIONAL_OR_KEYWORD for p in needed):
        raise TypeError("its function must name each array, and then take options with defaults")
    return tuple(p.name for p in needed)


def result_formats(results: Iterable[str]) -> dict[str, Format | None]:
    """Give each result's name its format, or None if that is the case's."""
    names = [results] if isinstance(results, str) else list(results)
    if len({name for name in names if str(name).isidentifier()}) != max(len(names), 1):
        raise ValueError(f"results must be names, each given once, not {results!r}")
    given = results if isinstance(results, Mapping) else dict.fromkeys(names)
    named = {k: result_format(x, [*FORMATS], k) for k, x in given.items() if x is not None}
    return {name: named.get(name) for name in names}


def _widened(operands: Sequence[Array], widening: Widening) -> list[Array]:
    return [np.asarray(widening.widen(x)) for x in operands]


def _on_host(returned: object) -> object:
    arrays = tuple(map_leaves(lambda x: as_numpy(x, "a result"), x) for x in as_tuple(returned))
    return arrays[0] if len(arrays) == 1 else arrays


def _eager_results(function: Callable[..., object], operands: Sequence[Array]) -> object:
    """Call a torch function in float64, and give its results as arrays."""
    import torch

    tensors = list(map(numpy_to_tensor, operands))
    with torch.no_grad(), Widening().running():
        returned = function(*tensors)
    return _on_host(returned)


def _eager_gradients(
    function: Callable[..., object], operands: Sequence[Array], formats: Sequence[str]
) -> object:
    """Give each operand's gradient. A cotangent has its result's format, as it has for a kernel."""
    import torch

    variables = as_variables(map(numpy_to_tensor, operands))
    with torch.enable_grad(), Widening().running():
        returned = as_tuple(function(*variables))
    if len(returned) != len(formats):
        raise TypeError(f"it returns {len(returned)}, and `results` names {len(formats)}")
    pairs = [
        (x, cotangent(number, x, torch_dtype(formats[number])).double())
        for number, x in enumerate(returned)
        if has_gradient(x)
    ]
    if not pairs:
        raise ValueError("none of its results has a gradient")
    with Widening().running():
        by_operand = gradients(pairs, variables)
    return _on_host(by_operand)


@dataclass
class ReferenceFunction:
    """A user's function and `define_op`'s arguments. A call validates, and `reference` computes."""

    name: str
    function: Callable[..., Any]
    main: int
    """The position of the main operand."""
    formats: Mapping[str, Format | None]
    """The format of each result, or None for that of the main operand."""
    precision: str
    is_elementwise: bool
    result_shape: Callable[..., Sequence[int]] | None
    scale: Callable[..., Any] | str | None
    takes_tensors: bool
    has_gradient: bool
    is_stochastic: bool
    flops: Callable[..., Any] | None

    def __post_init__(self) -> None:
        self._operands = operands_of(self.function)
        parameters = inspect.signature(self.function).parameters.values()
        positional = [p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in parameters]
        options = positional[len(self._operands) :]
        self._defaults = {p.name: _spellable(p.name, p.default) for p in options}
        if self.has_gradient and any(p.name == GRAD for p in positional):
            raise TypeError(f"with grad=True, no operand or option can be called {GRAD!r}")
        # An op's options are read from this signature, so it lists `grad` too.
        flag = positional[0].replace(name=GRAD, default=False)
        self.__signature__ = inspect.Signature(
            [*positional, flag] if self.has_gradient else positional
        )

    def __call__(self, /, *arguments: Any, **options: Any) -> Call:
        """Validate the arguments and return the resolved call."""
        given = self.__signature__.bind(*arguments, **options).arguments
        values = {name: _spellable(name, given.get(name, x)) for name, x in self._defaults.items()}
        operands, shape = arguments[: len(self._operands)], None
        if self.result_shape:
            shape = tuple(map(int, self.result_shape(operands[0].shape, **values)))
        elif self.is_elementwise:
            shape = validate_broadcast(self.name, self._operands, operands)
        fmt, rank = FORMATS[operands[self.main].dtype], len(operands[self.main].shape)
        # A guess at the axis along which elements meet in a result: `axis`, or else the last.
        axis = values.get("axis")
        if type(axis) is not int or not -rank <= axis < rank:
            axis = -1
        call = Call(
            [Result(declared or fmt, shape, name) for name, declared in self.formats.items()],
            values | {GRAD: False} if self.has_gradient else values,
            differing(values, **self._defaults),  # `required`: the options not at their defaults.
            combined_axes=() if self.is_elementwise or not rank else (axis % rank,),
        )
        if not (self.has_gradient and validate_flag(GRAD, given.get(GRAD, False))):
            return call
        # The backward pass has a result for each operand of floats, which is its gradient.
        results = [
            Result(FORMATS[x.dtype], x.shape, f"{GRAD}_{name}")
            for name, x in zip(self._operands, operands, strict=True)
            if x.dtype in ALL_FLOATS
        ]
        # The case's id shows only the required options, and `grad`.
        named = {name: values[name] for name in call.required} | {GRAD: True}
        options = values | {GRAD: True}
        return replace(call, results=results, options=options, id_options=named, is_backward=True)

    def _bound(self, function: Callable[..., Any], call: Call) -> Callable[..., Any]:
        return partial(function, **{name: call.options[name] for name in self._defaults})

    def count_flops(self, call: Call, shapes: Mapping[str, Shape]) -> int | None:
        """Give the user's count of operations, which is for the forward pass. Raises ValueError."""
        if self.flops is None or call.is_backward:
            return None
        try:
            count = self._bound(self.flops, call)(*shapes.values())
        except Exception as error:
            raise ValueError(f"the flops of {self.name} failed: {with_place(error)}") from error
        if isinstance(count, bool) or not (isinstance(count, Real) and 0 <= float(count) < 2**62):
            raise ValueError(f"the flops of {self.name} must give a count, not {count!r}")
        return round(float(count))

    def _run(self, call: Call, wide: Sequence[Array]) -> Any:
        """Run the function on operands in float64: backward, in torch, in NumPy or in MPFR."""
        function = self._bound(self.function, call)
        if call.is_backward:
            formats = [x.dtype.name if x else call.dtype for x in self.formats.values()]
            return _eager_gradients(function, wide, formats)
        if self.takes_tensors:
            return _eager_results(function, wide)
        if self.precision == "float64":
            return function(*wide)
        with gmpy2.context(precision=_WORKING_BITS, emin=-(2**20), emax=2**20):
            convert = np.frompyfunc(gmpy2.mpfr, 1, 1)
            if self.is_elementwise:
                function = partial(np.frompyfunc(function, len(wide), len(call.results)))
            return function(*(x if x.dtype.kind in "iub" else convert(x) for x in wide))

    def _exact(self, call: Call, values: Array, result: Result) -> Exact:
        """Take the function's values for one result as exact, and round them to its format."""
        fmt, signed_zeros = result.format, self.is_elementwise and not call.is_backward
        kind = {"signed_zeros": signed_zeros, "stochastic": self.is_stochastic and fmt._is_rounded}
        if result.shape not in (None, values.shape):
            raise ValueError(f"{result.name} has shape {values.shape}, and not {result.shape}")
        if self.precision == "float64" or not fmt._is_rounded:
            if values.dtype != np.float64 and fmt._is_float:
                raise TypeError(f"it returns {values.dtype} for {result.name}, and not float64")
            return exact_from(values, fmt, **kind)
        exact = Exact(fmt, values.shape, scaled=False, **kind)
        flat = values.reshape(-1)
        for part in chunks(flat.size):
            trusted = [(gmpy2.mpfr(value, _TRUSTED_BITS), False) for value in flat[part].tolist()]
            exact.fill(part, units_of_mpfr(trusted, fmt))
        return exact

    def _each(self, returned: object, results: Sequence[Result]) -> Sequence[Any]:
        """Split what a function returned into one item for each result."""
        if len(results) == 1 and (self.result_shape or not isinstance(returned, tuple)):
            return [returned]
        if len(values := as_tuple(returned)) != len(results):
            raise TypeError(f"it returns {len(values)}, and `results` names {len(results)}")
        return values

    def _values(self, call: Call, operands: Sequence[Array], widening: Widening) -> list[Array]:
        returned = self._run(call, _widened(operands, widening))
        return list(map(np.asarray, self._each(returned, call.results)))

    def _scales(self, call: Call, operands: Sequence[Array], values: Sequence[Array]) -> Any:
        # A user's `scale` function is for the forward results alone. Otherwise the scale is the
        # sensitivity: how far a result moves for small relative moves of the inputs.
        if not callable(self.scale) or call.is_backward:
            return response(partial(self._values, call, operands), values)
        function, wide = self._bound(self.scale, call), _widened(operands, Widening())
        returned = _eager_results(function, wide) if self.takes_tensors else function(*wide)
        return self._each(returned, call.results)

    def reference(self, call: Call, *operands: Array) -> list[Exact]:
        """Compute each result, and its scale if the op has one. Raises CaseError."""
        part = "reference"  # The step that an error's message blames.
        try:
            values = self._values(call, operands, Widening())
            exacts, part = list(map(partial(self._exact, call), values, call.results)), "scale"
            if self.scale:
                for exact, sizes in zip(exacts, self._scales(call, operands, values), strict=True):
                    exact.scale_by(np.asarray(sizes, np.float64))
        except Exception as error:
            raise CaseError(f"the {part} of {self.name} failed: {with_place(error)}") from error
        return exacts
