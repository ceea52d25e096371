"""`define_op`: an op from a user's function, and its cases from dicts."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lowp_kernels.numbers.formats import ALL_FLOATS, FORMATS, FormatLike, dtype_name
from lowp_kernels.ops import OPS
from lowp_kernels.ops.arguments import validate_flag, validate_shape
from lowp_kernels.ops.function import GRAD, ReferenceFunction, operands_of, result_formats
from lowp_kernels.ops.op import OPERAND_KEYS, SECOND_SHAPE, Elementwise, Entry, Op
from lowp_kernels.plugin._backend import IS_LOADING
from lowp_kernels.support.names import choose

_Function = TypeVar("_Function", bound=Callable[..., object])

_ROUNDINGS = "nearest_even", "stochastic"
_CASE_KEYS = ("shape", "dtype", "input", "layout", "threads")
_RESERVED = (*_CASE_KEYS, SECOND_SHAPE, "backend", "accuracy")
"""Names that mean something else in a case or a call, and so cannot be options."""


def _flattened(case: object) -> dict[str, object]:
    """Rewrite what a case says under "operands" as flat keys, such as `weight.dtype`."""
    if not isinstance(case, Mapping) or not case.keys() & {"shape", "operands"}:
        raise TypeError(f"each case must be a dict with a shape or operands, not {case!r}")
    flat = dict(case)
    # If "operands" is not a mapping, it is an option of that name.
    described = flat.pop("operands") if isinstance(flat.get("operands"), Mapping) else {}
    for name, settings in described.items():
        if not isinstance(settings, Mapping):
            raise TypeError(
                f"operand {name} must be a dict, as {{'shape': (3, 5)}}, not {settings!r}"
            )
        if "range" in settings:  # An operand with a range holds integers, such as indices.
            flat[f"{name}.dtype"] = "int64"
        for key, value in settings.items():
            key = choose(f"key of operand {name}", key, OPERAND_KEYS)
            flat[f"{name}.{key}"] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return flat


def _main_operand(
    operands: Sequence[str], cases: Sequence[Mapping[str, Any]], dtypes: Sequence[str]
) -> tuple[str, frozenset[str]]:
    """Choose the main operand, and list the others to which some case gives a separate format.

    The main operand gives a case its format and shape. It is the first to which no case gives a
    format, or else the first whose formats are all among `dtypes`.
    """
    given = {
        name: {dtype_name(c[k], [*FORMATS], k) for c in cases if (k := f"{name}.dtype") in c}
        for name in operands
    }
    fitting = [name for name in operands if given[name] <= set(dtypes)]
    if not fitting:
        raise ValueError(f"one operand must be in the case's format: {', '.join(dtypes)}")
    main = min(fitting, key=lambda name: bool(given[name]))
    return main, frozenset(name for name in operands if given[name] and name != main)


def _entries(case: Mapping[str, Any], main: str, dtypes: Sequence[str]) -> list[Entry]:
    """Turn a flattened case into an entry of the catalogue for each of its formats."""

    def several(key: str, *default: str) -> tuple[str, ...]:
        value = case.get(key, default)
        return tuple(map(str, value if isinstance(value, tuple | list) else [value]))

    options = {key: value for key, value in case.items() if key not in _CASE_KEYS}
    size = options.pop(f"{main}.shape", case.get("shape"))
    main_dtype = options.pop(f"{main}.dtype", None)
    shape = None if size is None else validate_shape(f"the shape of {main}", size)
    rest = several("input", "normal"), several("layout", "contiguous"), several("threads", "1")
    names = several("dtype", *dtypes) if main_dtype is None else [main_dtype]
    return [Entry(dtype_name(name, dtypes), shape, options, *rest) for name in names]


def _validate_entries(op: Op, entries: Sequence[Entry]) -> None:
    """Refuse reserved options, and cases that cannot run.

    A case that names an unknown operand is reported only when it is measured, unless every case
    does so and no backend is being loaded.
    """
    if reserved := op.defaults.keys() & _RESERVED:
        raise TypeError(f"an option cannot be called {reserved.pop()!r}")
    problems = [op.unknown_operand(entry.options) for entry in entries]
    if not entries or (all(problems) and not IS_LOADING.get()):
        raise ValueError(problems[0] if entries else "it needs at least one format and one case")
    for entry, problem in zip(entries, problems, strict=True):
        op.require_options((key for key in entry.options if "." not in key), op.options)
        # An input with a dot in it names a file, which has its own shape.
        if entry.shape is None and not (
            problem or "." in entry.options.get(f"{op.main}.input", "")
        ):
            raise ValueError(f"each case must give {op.main} a shape, or a file as its input")


def define_op(
    name: str,
    *,
    dtypes: Iterable[FormatLike],
    cases: Iterable[Mapping[str, object]],
    precision: str = "float64",
    elementwise: bool = False,
    result_shape: Callable[..., Sequence[int]] | None = None,
    results: Sequence[str] | Mapping[str, "FormatLike | None"] = ("y",),
    scale: Callable[..., object] | str | None = None,
    arrays: str = "numpy",
    grad: bool = False,
    rounding: str = "nearest_even",
    flops: Callable[..., float] | None = None,
) -> Callable[[_Function], _Function]:
    """Make the decorated function the reference of a new op, for which backends can have kernels.

    Its parameters with defaults are the op's options, and the others its operands. Floats arrive
    as float64, and integers as they are.

    Args:
        name: Any name in lower-case letters, digits and underscores. It may be that of one of our
            ops, and then it means yours in cases, kernels, `lk.call` and `lk.reference`. Our own
            functions, such as `lk.softmax`, still run ours.
        dtypes: The formats that its operands may have.
        cases: A dict for each case, with a "shape" or "operands", and the values of any options.
        precision: "float64", or "mpfr" for floats to arrive as gmpy2 numbers.
        elementwise: Whether the operands broadcast and meet element by element, as a sweep needs.
        result_shape: Gives the result's shape from that of the first operand, and the options.
        results: The names of what it returns, or a mapping from each name to its format, where
            None stands for the case's.
        scale: The magnitude at which `scaled_ulp` is taken: a function of the same arguments, or
            "sensitivity".
        arrays: "numpy", or "torch" if the function is eager code on tensors. It is then also the
            op's peer.
        grad: Whether each case gets a twin for the backward pass. This needs `arrays="torch"`.
        rounding: "nearest_even", or "stochastic" if either neighbour of a result is right, and a
            bias is a failure.
        flops: Counts the floating-point operations of a forward call, from the shape of each
            operand and then the options. A report then gives its speed in FLOP/s too.

    Returns:
        A decorator, which defines the op and returns the function unchanged.

    Example:
        >>> from lowp_kernels.plugin import define_op
        >>> @define_op("cube", dtypes=["float16"], cases=[{"shape": (64,)}], elementwise=True)
        ... def cube(x):
        ...     return x**3
        >>> lk.ulp_error(np.float16([8]), lk.reference("cube", np.float16([2]))).max_ulp
        0.0
    """

    def op_of(function: Callable[..., object]) -> Op:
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
        if flops is not None and not callable(flops):
            raise TypeError(f"flops must be a function of the operands' shapes, not {flops!r}")
        is_named = scale is not None and not callable(scale)
        definition = ReferenceFunction(
            name,
            function,
            main=operands.index(main),
            formats=result_formats(results),
            precision=choose("precision", precision, ("float64", "mpfr")),
            is_elementwise=validate_flag("elementwise", elementwise),
            result_shape=result_shape,
            scale=choose("scale", scale, ["sensitivity"]) if is_named else scale,
            takes_tensors=takes_tensors,
            has_gradient=grad,
            is_stochastic=choose("rounding", rounding, _ROUNDINGS) == "stochastic",
            flops=flops,
        )
        if takes_tensors and definition.precision == "mpfr":
            raise ValueError('a tensor cannot hold the numbers of precision="mpfr"')
        # A user who selects the op by name also gets every usual kind of input, written as None.
        every_kind = [replace(entry, inputs=None, threads=("1",)) for entry in entries]
        # A sweep gives the operands the formats and ranges that they have in the first case.
        first = entries[0].options.items() if entries else ()
        swept = {key: value for key, value in first if key.endswith((".dtype", ".range"))}
        slow_formats = formats if definition.precision == "mpfr" else ()
        sweeps = Elementwise(mpfr_formats=slow_formats, swept_options=lambda dtype: [swept])
        op = Op(
            name=name,
            dtypes=formats,
            operands=operands,
            main=main,
            own_formats=own_formats,
            validate=definition,
            reference=definition.reference,
            default_cases=entries.copy,
            extra_cases=every_kind.copy,
            flops=definition.count_flops,
            elementwise=sweeps if elementwise else None,
            precision=definition.precision,
            eager=function if takes_tensors else None,
            quantized="may take",  # A case may give any operand a scheme.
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
