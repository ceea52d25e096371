"""`define_op`: an op from a user's function, and its cases from dicts."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lowp_kernels.numbers.formats import ALL_FLOATS, ALL_FORMATS, Format, dtype_name, result_format
from lowp_kernels.ops import OPS
from lowp_kernels.ops.arguments import validate_flag, validate_shape
from lowp_kernels.ops.function import GRAD, ReferenceFunction, operands_of
from lowp_kernels.ops.op import OPERAND_KEYS, SECOND_SHAPE, Elementwise, Entry, Op
from lowp_kernels.plugin._backend import IS_LOADING
from lowp_kernels.support.names import choose

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ROUNDINGS = "nearest_even", "stochastic"
_CASE_KEYS = ("shape", "dtype", "input", "layout", "threads")
_RESERVED = (*_CASE_KEYS, SECOND_SHAPE, "backend", "accuracy")


def _result_formats(results: Any) -> dict[str, Format | None]:
    names = [results] if isinstance(results, str) else list(results)
    if len({name for name in names if str(name).isidentifier()}) != max(len(names), 1):
        raise ValueError(f"results must be names, each given once, not {results!r}")
    given = results if isinstance(results, Mapping) else dict.fromkeys(names)
    named = {k: result_format(x, [*ALL_FORMATS], k) for k, x in given.items() if x is not None}
    return {name: named.get(name) for name in names}


def _flattened(case: Any) -> dict[str, Any]:
    """The case, with what it says of each operand as keys such as `weight.dtype`."""
    if not isinstance(case, Mapping) or not case.keys() & {"shape", "operands"}:
        raise TypeError(f"each case must be a dict with a shape or operands, not {case!r}")
    flat = dict(case)
    # A released op may have an option of this name.
    described = flat.pop("operands") if isinstance(flat.get("operands"), Mapping) else {}
    for name, own in described.items():
        if not isinstance(own, Mapping):
            raise TypeError(f"operand {name} must be a dict, as {{'shape': (3, 5)}}, not {own!r}")
        if "range" in own:
            flat[f"{name}.dtype"] = "int64"
        for key, value in own.items():
            key = choose(f"key of operand {name}", key, OPERAND_KEYS)
            flat[f"{name}.{key}"] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flat


def _main_operand(
    operands: Sequence[str], cases: Sequence[Mapping[str, Any]], dtypes: Sequence[str]
) -> tuple[str, frozenset[str]]:
    """The first one in the case's format, and the others that some case gives their own."""
    given = {
        name: {dtype_name(c[k], [*ALL_FORMATS], k) for c in cases if (k := f"{name}.dtype") in c}
        for name in operands
    }
    if not (fitting := [name for name in operands if given[name] <= set(dtypes)]):
        raise ValueError(f"one operand must be in the case's format: {', '.join(dtypes)}")
    main = min(fitting, key=lambda name: bool(given[name]))
    return main, frozenset(name for name in operands if given[name] and name != main)


def _entries(case: Mapping[str, Any], main: str, dtypes: Sequence[str]) -> list[Entry]:
    def several(key: str, *default: str) -> tuple[str, ...]:
        value = case.get(key, default)
        return tuple(map(str, value if isinstance(value, tuple | list) else [value]))

    options = {key: value for key, value in case.items() if key not in _CASE_KEYS}
    size = options.pop(f"{main}.shape", case.get("shape"))
    own = options.pop(f"{main}.dtype", None)
    shape = None if size is None else validate_shape(f"the shape of {main}", size)
    rest = several("input", "normal"), several("layout", "contiguous"), several("threads", "1")
    names = several("dtype", *dtypes) if own is None else [own]
    return [Entry(dtype_name(name, dtypes), shape, options, *rest) for name in names]


def _validate_entries(op: Op, entries: Sequence[Entry]) -> None:
    """A case that names an unknown operand is reported when it is measured, if others can run."""
    if reserved := op.defaults.keys() & _RESERVED:
        raise TypeError(f"an option cannot be called {reserved.pop()!r}")
    problems = [op.unknown_operand(entry.options) for entry in entries]
    if not entries or (all(problems) and not IS_LOADING.get()):
        raise ValueError(problems[0] if entries else "it needs at least one format and one case")
    for entry, problem in zip(entries, problems, strict=True):
        op.require_options((key for key in entry.options if "." not in key), op.options)
        if entry.shape is None and not (
            problem or "." in entry.options.get(f"{op.main}.input", "")
        ):
            raise ValueError(f"each case must give {op.main} a shape, or a file as its input")


def define_op(
    name: str,
    *,
    dtypes: Iterable[Any],
    cases: Iterable[Mapping[str, Any]],
    precision: str = "float64",
    elementwise: bool = False,
    result_shape: Callable[..., Sequence[int]] | None = None,
    results: Sequence[str] | Mapping[str, Any] = ("y",),
    scale: Callable[..., Any] | str | None = None,
    arrays: str = "numpy",
    grad: bool = False,
    rounding: str = "nearest_even",
) -> Callable[[_Function], _Function]:
    """Make the decorated function the reference of a new op, for which backends can have kernels.

    Its parameters with defaults are the op's options, and the others its operands. Floats arrive
    as float64, or with `precision="mpfr"` as gmpy2 numbers, and integers as they are. `results`
    names what it returns. As a mapping, it also gives each result a format, or None for the case's.

    `scale` is the magnitude at which `scaled_ulp` is taken: a function of the same arguments, or
    "sensitivity". With `arrays="torch"` the function is eager code on tensors, and also the op's
    peer. `grad` then adds a case of the backward pass for each case. With
    `rounding="stochastic"`, either neighbour of a result is right, and a bias is a failure.

    With the name of one of our ops, it takes that op's place in cases, kernels and `call`.
    """

    def op_of(function: Callable[..., Any]) -> Op:
        defined_in, operands = inspect.getfile(function), operands_of(function)
        if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise ValueError("its name must be lower-case letters, digits and underscores")
        if name in OPS and OPS[name].defined_in not in (None, defined_in):
            raise ValueError(f"its name is taken by {OPS[name].defined_in}")
        listed = [dtypes] if isinstance(dtypes, str) else dtypes
        formats = tuple(dict.fromkeys(dtype_name(d, ALL_FLOATS, "dtypes") for d in listed))
        flat = list(map(_flattened, cases))
        main, own_formats = _main_operand(operands, flat, formats)
        entries = [entry for case in flat for entry in _entries(case, main, formats)]
        takes_tensors = choose("arrays", arrays, ("numpy", "torch")) == "torch"
        if validate_flag("grad", grad):
            if not takes_tensors:
                raise ValueError('grad=True needs arrays="torch", as autograd finds the gradients')
            entries += [replace(x, options={GRAD: True, **x.options}) for x in entries]
        is_named = scale is not None and not callable(scale)
        own = ReferenceFunction(
            name,
            function,
            main=operands.index(main),
            formats=_result_formats(results),
            precision=choose("precision", precision, ("float64", "mpfr")),
            is_elementwise=validate_flag("elementwise", elementwise),
            result_shape=result_shape,
            scale=choose("scale", scale, ["sensitivity"]) if is_named else scale,
            takes_tensors=takes_tensors,
            has_gradient=grad,
            is_stochastic=choose("rounding", rounding, _ROUNDINGS) == "stochastic",
        )
        if takes_tensors and own.precision == "mpfr":
            raise ValueError('a tensor cannot hold the numbers of precision="mpfr"')
        every_kind = [replace(entry, inputs=None, threads=("1",)) for entry in entries]
        first = entries[0].options.items() if entries else ()
        swept = {key: value for key, value in first if key.endswith((".dtype", ".range"))}
        slow_formats = formats if own.precision == "mpfr" else ()
        sweeps = Elementwise(mpfr_formats=slow_formats, swept_options=lambda dtype: [swept])
        op = Op(
            name=name,
            dtypes=formats,
            operands=operands,
            main=main,
            own_formats=own_formats,
            validate=own,
            reference=own.reference,
            default_cases=entries.copy,
            extra_cases=every_kind.copy,
            elementwise=sweeps if elementwise else None,
            precision=own.precision,
            eager=function if takes_tensors else None,
            quantized="may take",
            defined_in=defined_in,
        )
        _validate_entries(op, entries)
        return op

    def define(function: _Function) -> _Function:
        try:
            OPS[name] = op_of(function)
        except (TypeError, ValueError) as error:
            raise type(error)(f"op {name!r}: {error}") from None
        return function

    return define
