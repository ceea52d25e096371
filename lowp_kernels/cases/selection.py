"""The catalogue of cases, and the user's choice from it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from itertools import product
from typing import Any

from lowp_kernels.cases.case import LAYOUTS, Case, by_operand_name, parse_kind, parse_layout
from lowp_kernels.cases.data_files import (
    data_for,
    expand_patterns,
    file_text,
    names_a_file,
    read_data,
)
from lowp_kernels.cases.kinds import COMMON_KINDS, KINDS
from lowp_kernels.cases.label import FILE, format_value, parse_shape, parse_threads, parse_value
from lowp_kernels.numbers.formats import dtype_name
from lowp_kernels.ops import OPS, find_op, load_installed_ops
from lowp_kernels.ops.op import Entry, Op, Shape
from lowp_kernels.support.memory import require_memory
from lowp_kernels.support.names import choose
from lowp_kernels.support.status import warn


@dataclass(frozen=True)
class Choice:
    """Text as typed. `ops` and `dtypes` select from the catalogue, and the rest override it.

    A shape, format, input or layout that starts with `OPERAND=` is for that operand alone.
    """

    ops: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    shapes: Sequence[str] = ()
    settings: Sequence[str] = ()
    inputs: Sequence[str] = ()
    layouts: Sequence[str] = ()
    threads: Sequence[str] = ()
    ids: Sequence[str] = ()
    """Whole cases, in place of all the above."""


_Entries = Sequence[tuple[Op, Entry]]


def _parse_settings(settings: Sequence[str], ops: Sequence[Op]) -> list[dict[str, Any]]:
    """Every combination of the values given for each option."""
    known = dict.fromkeys(name for op in ops for name in op.settings)
    values: dict[str, list[Any]] = {}
    for setting in settings:
        name, _, text = setting.partition("=")
        if not text.strip():
            raise ValueError(f"--set takes OPTION=VALUE, as in axis=0, not {setting!r}")
        if all(problems := [op.unknown_operand([name.strip()]) for op in ops]):
            raise ValueError(problems[-1])  # A user's own op comes last.
        name = choose("option", name.replace("-", "_"), known)
        values.setdefault(name, []).append(text if name.endswith(".input") else parse_value(text))
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


def _each_match(entry: Entry) -> list[Entry]:
    """An entry for each array that its own patterns name."""
    keys = [key for key in entry.options if key.endswith(".input")]
    with suppress(ValueError):  # A file that cannot be read fails its own case, later.
        found = expand_patterns([parse_kind(entry.options[key]) for key in keys])
        inputs = (dict(zip(keys, kinds, strict=True)) for kinds in found)
        return [replace(entry, options={**entry.options, **own}) for own in inputs]
    return [entry]


def _catalogue(ops: Sequence[Op], dtypes: Sequence[str], *, whole: bool) -> _Entries:
    entries = [
        (op, own)
        for op in ops
        for entry in (*op.default_cases(), *(op.extra_cases() if whole else ()))
        if not dtypes or entry.dtype in dtypes
        for own in _each_match(entry)
    ]
    for dtype in dtypes:
        if all(entry.dtype != dtype for _, entry in entries):
            if whole:
                raise ValueError(f"{ops[0].name} takes {', '.join(ops[0].dtypes)}, not {dtype}")
            entries += _catalogue(ops, [dtype], whole=True)
    return entries


def _with_settings(op: Op, entry: Entry, settings: Mapping[str, Any], may_drop: bool) -> Case:
    """The entry's case. With `may_drop`, one option that conflicts with the user's can go."""
    options = {key: value for key, value in entry.options.items() if key not in settings}
    failures = []
    has_own_shapes = op.elementwise or op.operand_shape
    loose = (k for k in options if "." not in k or (has_own_shapes and k.endswith(".shape")))
    for drop in (None, *loose) if may_drop else [None]:
        kept = {key: value for key, value in options.items() if key != drop}
        try:
            return Case.create(op.name, entry.dtype, entry.shape or (), {**kept, **settings})
        except (TypeError, ValueError) as error:
            failures.append(error)
    # If dropping an option of ours changes the complaint about the user's, that one is the cause.
    for failure in failures[1:]:
        if str(failure) != str(failures[0]) and str(failure).startswith(tuple(settings)):
            raise failure
    if len(failures) == 1 or str(failures[0]).startswith((*settings, "operand ", "the format")):
        raise failures[0]
    ours = " ".join(f"{name}={format_value(value)}" for name, value in options.items())
    raise ValueError(f"{failures[0]} (the catalogue has {ours}; choose others with --set)")


def _file_shapes(op: Op, entry: Entry, options: Mapping[str, Any]) -> dict[str, Shape]:
    """The shape of each operand that these options give a file and no shape."""
    found = {}
    for name in op.operands:
        kind, dtype = options.get(f"{name}.input"), entry.options.get(f"{name}.dtype", entry.dtype)
        if kind and kind not in KINDS and f"{name}.shape" not in options:
            with suppress(ValueError):  # Making the case's inputs reports it.
                found[f"{name}.shape"] = read_data(
                    parse_kind(kind), op.format_of(name, dtype)
                ).shape
    return found


def _cases_of(op: Op, entry: Entry, settings: Mapping[str, Any], choice: Choice) -> Iterator[Case]:
    # An op without one of the user's options still runs if it was named.
    own = by_operand_name(op, {key: value for key, value in settings.items() if key in op.settings})
    options = by_operand_name(op, entry.options)
    options |= {} if entry.shape is None else {f"{op.main}.shape": entry.shape}
    options.pop(f"{op.main}.input" if choice.inputs else "", None)
    options |= _file_shapes(op, entry, options)
    entry = replace(entry, shape=options.pop(f"{op.main}.shape", ()), options=options)
    may_drop = bool(choice.shapes) or any("." not in key or ".shape" in key for key in own)
    base = _with_settings(op, entry, own | _file_shapes(op, entry, own), may_drop)
    kinds = choice.inputs or entry.inputs or COMMON_KINDS
    kinds = [base.input] if base.input.startswith(FILE) else kinds
    asked = list(map(parse_layout, choice.layouts or entry.layouts))
    layouts = [name for name in asked if len(base.shape) >= LAYOUTS[name]]
    layouts = layouts or (asked if choice.layouts else ["contiguous"])
    for conditions in product(kinds, layouts, choice.threads or entry.threads):
        yield Case.create(op.name, base.dtype, base.shape, base.options, *conditions)


def expand(entries: _Entries, choice: Choice) -> list[Case]:
    """The entries' cases, with the choice's overrides."""
    cases: list[Case] = []
    ops = list(dict.fromkeys(op for op, _ in entries))
    shapes: list[Shape | None] = [*map(parse_shape, choice.shapes)] or [None]
    for shape, settings in product(shapes, _parse_settings(choice.settings, ops)):
        found: list[Case] = []
        failures: dict[str, Exception] = {}
        for op, entry in entries:
            if choice.ops or set(settings) <= set(op.settings):
                try:
                    own = entry if shape is None else replace(entry, shape=shape)
                    found += _cases_of(op, own, settings, choice)
                except (TypeError, ValueError) as error:
                    failures.setdefault(op.name, error)
        if not found:
            raise next(iter(failures.values()), ValueError(f"no op takes {', '.join(settings)}"))
        for name, failure in failures.items():
            if shape is None and not (settings or choice.layouts):
                raise ValueError(f"a case of {name} is wrong: {failure}")
            if choice.ops and all(case.op != name for case in found):
                warn(f"{name} is left out: {failure}")
        cases += found
    return list(dict.fromkeys(cases))


def _from_catalogue(ops: Sequence[Op], choice: Choice) -> list[Case]:
    """The cases for one value of --input. A file gives the default shape and format."""
    dtypes = [dtype_name(name, argument="--dtype") for name in choice.dtypes]
    if not (kind := next(iter(choice.inputs), "")).startswith(FILE):
        return expand(_catalogue(ops, dtypes, whole=bool(choice.ops)), choice)
    data = read_data(kind, dtypes[0] if dtypes else None)
    formats, shapes = dtypes or [data.dtype.name], choice.shapes or [str(data.shape)]
    try:
        for dtype, shape in product(formats, shapes):
            data_for(kind, dtype, parse_shape(shape))
        entries = _catalogue(ops, formats, whole=bool(choice.ops))
        return expand(entries, replace(choice, shapes=shapes))
    except (TypeError, ValueError) as error:
        owner = f", for {ops[0].main} of {ops[0].name}," if len(ops) == 1 else ""
        hint = ": --dtype converts it" * (not dtypes and f"not {data.dtype.name}" in str(error))
        facts = f"{file_text(kind)}{owner} is {data.dtype.name} of shape {data.shape}"
        raise ValueError(f"{facts}, and {error}{hint}") from None


def _by_operand(texts: Sequence[str]) -> dict[str, list[str]]:
    """The values of `OPERAND=VALUE`, and under "" the others. A file's name may have a `=` too."""
    found: dict[str, list[str]] = {}
    for text in texts:
        name, _, value = text.partition("=")
        is_named = name.isidentifier() and value and not names_a_file(text)
        found.setdefault(name if is_named else "", []).append(value if is_named else text)
    return found


def _chosen(choice: Choice) -> Iterator[Case]:
    if not choice.ops:
        load_installed_ops()
    ops, settings = list(map(find_op, choice.ops)) or list(OPS.values()), list(choice.settings)
    shared: dict[str, Any] = {"threads": list(map(parse_threads, choice.threads))}
    for key in ("shape", "dtype", "layout"):
        values = _by_operand(getattr(choice, f"{key}s"))
        shared[f"{key}s"] = values.pop("", [])
        settings += [f"{name}.{key}={value}" for name in values for value in values[name]]
    inputs = _by_operand(choice.inputs)
    takers = [op for op in ops if inputs.keys() <= {"", *op.operands}]
    for name in list(inputs):  # A file for the main operand becomes the case's `input`.
        is_main = {op.main for op in takers if name in op.operands} == {name}
        if is_main and all(parse_kind(text).startswith(FILE) for text in inputs[name]):
            inputs.setdefault("", []).extend(inputs.pop(name))
    for kinds in product(*(map(parse_kind, texts) for texts in inputs.values())):
        failures, alternatives = [], expand_patterns(kinds)
        for found in (dict(zip(inputs, one, strict=True)) for one in alternatives):
            own = [*settings, *(f"{name}.input={kind}" for name, kind in found.items() if name)]
            shared["inputs"] = [found[""]] if "" in found else ()
            try:
                yield from _from_catalogue(ops, replace(choice, settings=own, **shared))
            except ValueError as error:
                failures.append(error)
        if len(failures) == len(alternatives):
            raise failures[0]
        for failure in failures:
            warn(f"left out: {failure}")


def _check_memory(case: Case, workers: int) -> None:
    # The harness holds two inputs, their references and one array in transit. Each worker holds
    # two inputs twice and three outputs, and its kernel may need as much again.
    read, written, elements = case.sizes
    harness, worker = 6 * read + 6 * written + 18 * elements, 6 * read + 6 * written
    require_memory(harness + workers * worker, f"case {case.id}", in_one_process=harness)
    if max(case.shape, default=0) >= 2**48:
        raise ValueError(f"case {case.id} has an axis that is too long")


def select_cases(choice: Choice, *, workers: int | None = None) -> list[Case]:
    """Raises ValueError or TypeError, in the user's terms, if a part of the choice has no case.

    With a number of `workers`, it also refuses a case that would not fit in memory.
    """
    if choice.ids and any(astuple(replace(choice, ids=()))):
        raise ValueError("--case names whole cases, so it takes no other choice of cases")
    # Cases with the same data come together, and so share one reference.
    groups: dict[str, list[Case]] = {}
    for case in dict.fromkeys(map(Case.from_id, choice.ids) if choice.ids else _chosen(choice)):
        groups.setdefault(case.id if choice.ids else case.data, []).append(case)
        if workers is not None:
            _check_memory(case, workers)
    return [case for group in groups.values() for case in group]
