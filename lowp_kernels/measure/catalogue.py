"""The catalogue of cases, and the user's choice from it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import product
from typing import Any

from lowp_kernels.formats import dtype_name
from lowp_kernels.measure.case import Case, parse_kind, parse_layout, parse_threads
from lowp_kernels.measure.data_files import data_for, kind_of, names_a_file, read_data
from lowp_kernels.measure.kinds import KINDS
from lowp_kernels.measure.label import format_value, parse_shape, parse_value
from lowp_kernels.ops import OPS, find_op, load_installed_ops
from lowp_kernels.ops.definition import Entry, Op, Shape
from lowp_kernels.support.memory import require_memory
from lowp_kernels.support.names import choose


@dataclass(frozen=True)
class Choice:
    """Text as typed. `ops` and `dtypes` select from the catalogue, and the rest override it."""

    ops: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    shapes: Sequence[str] = ()
    settings: Sequence[str] = ()
    inputs: Sequence[str] = ()
    layouts: Sequence[str] = ()
    threads: Sequence[str] = ()
    ids: Sequence[str] = ()
    """Whole cases, in place of all the above."""


def parse_settings(settings: Sequence[str], ops: Sequence[Op]) -> list[dict[str, Any]]:
    """Every combination of the values given for each option."""
    known = dict.fromkeys(name for op in ops for name in op.options)
    values: dict[str, list[Any]] = {}
    for setting in settings:
        name, _, text = setting.partition("=")
        if not text.strip():
            raise ValueError(f"--set takes OPTION=VALUE, as in axis=0, not {setting!r}")
        name = choose("option", name.replace("-", "_"), known)
        values.setdefault(name, []).append(parse_value(text))
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


def _entries(ops: Sequence[Op], dtypes: Sequence[str], *, whole: bool) -> list[tuple[Op, Entry]]:
    return [
        (op, entry)
        for op in ops
        for entry in (*op.selection(), *(op.catalogue() if whole else ()))
        if not dtypes or entry.dtype in dtypes
    ]


def _fitted(op: Op, entry: Entry, shape: Shape, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The user's settings, and as many of the entry's options as fit them and the shape."""
    options = {name: value for name, value in entry.options.items() if name not in settings}
    attempts = [options, *({k: v for k, v in options.items() if k != drop} for drop in options)]
    failures = []
    for attempt in attempts:
        try:
            op.bind(entry.dtype, shape, **attempt, **settings)
        except (TypeError, ValueError) as error:
            failures.append(error)
        else:
            return {**attempt, **settings}
    # If dropping an option of ours changes the complaint about the user's, that one is the cause.
    for failure in failures[1:]:
        if str(failure) != str(failures[0]) and str(failure).startswith(tuple(settings)):
            raise failure
    if not options or str(failures[0]).startswith(tuple(settings)):
        raise failures[0]
    ours = " ".join(f"{name}={format_value(value)}" for name, value in options.items())
    raise ValueError(f"{failures[0]} (the catalogue has {ours}; choose others with --set)")


def select_cases(choice: Choice) -> list[Case]:
    """Raises ValueError or TypeError, in the user's terms, if a part of the choice has no case."""
    if choice.ids:
        if any(astuple(replace(choice, ids=()))):
            raise ValueError("--case names whole cases, so it takes no other choice of cases")
        return list(dict.fromkeys(map(Case.from_id, choice.ids)))
    if files := [text for text in choice.inputs if names_a_file(text)]:
        kinds = [text for text in choice.inputs if text not in files]
        cases = _select(replace(choice, inputs=kinds)) if kinds else []
        return cases + [case for text in dict.fromkeys(files) for case in _on_file(choice, text)]
    return _select(choice)


def _on_file(choice: Choice, text: str) -> list[Case]:
    """The file gives the shape, and the format too unless one is chosen."""
    kind, dtypes = kind_of(text), [dtype_name(name, argument="--dtype") for name in choice.dtypes]
    data = read_data(kind, dtypes[0] if dtypes else None)
    shapes = [parse_shape(shape) for shape in choice.shapes] or [data.shape]
    for dtype, shape in product(dtypes or [data.dtype.name], shapes):
        data_for(kind, dtype, shape)
    texts = ["x".join(map(str, shape)) or "[]" for shape in shapes]
    try:
        return _select(
            replace(choice, inputs=[kind], dtypes=dtypes or [data.dtype.name], shapes=texts)
        )
    except ValueError as error:
        hint = (
            "" if dtypes or "not " + data.dtype.name not in str(error) else ": --dtype converts it"
        )
        raise ValueError(
            f"{text} is {data.dtype.name} of shape {data.shape}, and {error}{hint}"
        ) from None


def _select(choice: Choice) -> list[Case]:
    if not choice.ops:
        load_installed_ops()
    ops = [find_op(name) for name in choice.ops] or list(OPS.values())
    dtypes = [dtype_name(name, argument="--dtype") for name in choice.dtypes]
    shapes = [parse_shape(text) for text in choice.shapes]
    kinds = [parse_kind(text) for text in choice.inputs]
    layouts = [parse_layout(text) for text in choice.layouts]
    threads = [parse_threads(text) for text in choice.threads]
    combinations = parse_settings(choice.settings, ops)

    entries = _entries(ops, dtypes, whole=bool(choice.ops))
    for dtype in dtypes:
        if all(entry.dtype != dtype for _, entry in entries):
            entries += _entries(ops, [dtype], whole=True)
        if all(entry.dtype != dtype for _, entry in entries):
            raise ValueError(f"{ops[0].name} takes {', '.join(ops[0].dtypes)}, not {dtype}")

    def expand(op: Op, entry: Entry, shape: Shape, settings: Mapping[str, Any]) -> Iterator[Case]:
        # An op without one of the user's options still runs if it was named.
        options = _fitted(op, entry, shape, {k: v for k, v in settings.items() if k in op.options})
        own_layouts = entry.layouts if len(shape) >= 3 else ("contiguous",)
        for kind, layout, count in product(
            kinds or entry.inputs or KINDS, layouts or own_layouts, threads or entry.threads
        ):
            if layout == "contiguous" or len(shape) >= 3 or "contiguous" not in layouts:
                yield Case.create(op.name, entry.dtype, shape, options, kind, layout, count)

    cases: dict[Case, None] = {}
    overrides: list[Shape | None] = [*shapes] or [None]
    for shape, settings in product(overrides, combinations):
        found: list[Case] = []
        failures = []
        for op, entry in entries:
            if choice.ops or set(settings) <= set(op.options):
                try:
                    found += expand(op, entry, entry.shape if shape is None else shape, settings)
                except (TypeError, ValueError) as error:
                    failures.append(error)
        if not found:
            raise failures[0] if failures else ValueError(f"no op takes {', '.join(settings)}")
        cases.update(dict.fromkeys(found))

    # Cases with the same data come together, and so share one reference.
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.data, []).append(case)
    return [case for group in groups.values() for case in group]


def check_memory(cases: Sequence[Case], backends: int) -> None:
    """Refuse, before anything is allocated, a case that would not fit."""
    for case in cases:
        # The harness holds two inputs, their references and one array in transit. Each worker
        # holds two inputs and three outputs, and its kernel may need as much again.
        harness = 5 * case.input_bytes + 6 * case.output_bytes + 18 * math.prod(case.call.shape)
        worker = 4 * case.input_bytes + 6 * case.output_bytes
        largest = max(harness, worker * bool(backends))
        require_memory(harness + backends * worker, f"case {case.id}", in_one_process=largest)
        if max(case.shape, default=0) >= 2**48:
            raise ValueError(f"case {case.id} has an axis that is too long")
