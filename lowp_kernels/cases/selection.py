"""Turn the user's flags, such as `--op sum --shape 3x5`, into a list of cases.

Each op has a catalogue of `Entry`s. `--op` and `--dtype` select entries, the other flags override
their parts, and each entry gives a case for every kind of input, layout and number of threads.
An op's *default* entries always count. Its *extra* ones count when `--op` names it. *Settings* are
the options from `--set`. An option with a dot, as `w.shape`, describes an operand. The *main*
operand is the one whose format and shape a case's id gives.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from itertools import product

from lowp_kernels.cases import data_files
from lowp_kernels.cases.case import LAYOUTS, Case, by_operand_name, parse_kind, parse_layout
from lowp_kernels.cases.kinds import COMMON_KINDS, KINDS
from lowp_kernels.cases.label import FILE, format_value, parse_shape, parse_threads, parse_value
from lowp_kernels.numbers.formats import dtype_name
from lowp_kernels.ops import OPS, find_op, load_installed_ops
from lowp_kernels.ops.op import Entry, Op, Shape
from lowp_kernels.support.memory import require_memory
from lowp_kernels.support.names import choose
from lowp_kernels.support.status import warn

_Entries = Sequence[tuple[Op, Entry]]
_Options = Mapping[str, object]


@dataclass(frozen=True)
class Choice:
    """The flags that choose cases, as typed. `ids` names whole cases, in place of all the others.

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


def _parse_settings(settings: Sequence[str], ops: Sequence[Op]) -> list[_Options]:
    """Parse the texts of `--set`, and list every combination of the values of the options."""
    known = dict.fromkeys(name for op in ops for name in op.settings)
    values: dict[str, list[object]] = {}
    for setting in settings:
        name, _, text = setting.partition("=")
        if not text.strip():
            raise ValueError(f"--set takes OPTION=VALUE, as in axis=0, not {setting!r}")
        if all(problems := [op.unknown_operand([name.strip()]) for op in ops]):
            raise ValueError(problems[-1])  # A user's op comes last, and is the likeliest meant.
        name = choose("option", name.replace("-", "_"), known)
        values.setdefault(name, []).append(text if name.endswith(".input") else parse_value(text))
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


def _with_patterns_expanded(entry: Entry) -> list[Entry]:
    """Give an entry for each array that a `FILE:PATTERN` among the entry's inputs matches."""
    keys = [key for key in entry.options if key.endswith(".input")]
    with suppress(ValueError):  # A file that cannot be read fails only its case, later.
        matches = data_files.expand_patterns([parse_kind(entry.options[key]) for key in keys])
        inputs = (dict(zip(keys, kinds, strict=True)) for kinds in matches)
        return [replace(entry, options={**entry.options, **files}) for files in inputs]
    return [entry]


def _catalogue(ops: Sequence[Op], dtypes: Sequence[str], *, with_extra: bool) -> _Entries:
    """List the ops' entries in these formats. A format with no default entry gets its extras."""
    entries = [
        (op, expanded)
        for op in ops
        for entry in (*op.default_cases(), *(op.extra_cases() if with_extra else ()))
        if not dtypes or entry.dtype in dtypes
        for expanded in _with_patterns_expanded(entry)
    ]
    for dtype in dtypes:
        if all(entry.dtype != dtype for _, entry in entries):
            if with_extra:
                raise ValueError(f"{ops[0].name} takes {', '.join(ops[0].dtypes)}, not {dtype}")
            entries += _catalogue(ops, [dtype], with_extra=True)
    return entries


def _with_settings(op: Op, entry: Entry, settings: _Options, may_drop: bool) -> Case:
    """Make the entry's case with the user's settings, or raise the error that best says why not.

    With `may_drop`, one of the entry's options that conflicts with them can be left out.
    """
    options = {key: value for key, value in entry.options.items() if key not in settings}
    # An op's own option falls back on its default, and so does a shape that the op can derive.
    has_default_shapes = op.elementwise or op.operand_shape
    droppable = [
        k for k in options if "." not in k or (has_default_shapes and k.endswith(".shape"))
    ]
    errors = []
    for dropped in [None, *droppable] if may_drop else [None]:
        kept = {key: value for key, value in options.items() if key != dropped}
        try:
            return Case.create(op.name, entry.dtype, entry.shape or (), {**kept, **settings})
        except (TypeError, ValueError) as error:
            errors.append(error)
    first, *after_dropping = errors
    # A message starts with what it blames: an option's name, an operand or the format. If dropping
    # an option reveals a complaint about one of the user's settings, that is the cause.
    for later in after_dropping:
        if str(later) != str(first) and str(later).startswith(tuple(settings)):
            raise later
    if not after_dropping or str(first).startswith((*settings, "operand ", "the format")):
        raise first
    listed = " ".join(f"{name}={format_value(value)}" for name, value in options.items())
    raise ValueError(f"{first} (the catalogue has {listed}; choose others with --set)")


def _file_shapes(op: Op, entry: Entry, options: _Options) -> dict[str, Shape]:
    """Read the shape of each operand to which these options give a file and no shape."""
    shapes = {}
    for name in op.operands:
        kind = options.get(f"{name}.input")
        if kind and kind not in KINDS and f"{name}.shape" not in options:
            with suppress(ValueError):  # Making the case's inputs reports it.
                dtype = op.format_of(name, entry.options.get(f"{name}.dtype", entry.dtype))
                shapes[f"{name}.shape"] = data_files.read_data(parse_kind(kind), dtype).shape
    return shapes


def _cases_of(op: Op, entry: Entry, settings: _Options, choice: Choice) -> Iterator[Case]:
    """Yield the entry's case for each kind of input, layout and number of threads."""
    # An op that was named still runs if it lacks one of the user's options.
    given = by_operand_name(op, {key: x for key, x in settings.items() if key in op.settings})
    options = by_operand_name(op, entry.options)
    if entry.shape is not None:
        options[f"{op.main}.shape"] = entry.shape
    if choice.inputs:
        options.pop(f"{op.main}.input", None)
    options |= _file_shapes(op, entry, options)
    entry = replace(entry, shape=options.pop(f"{op.main}.shape", ()), options=options)
    # Only a new shape or a new option of the op can conflict with the entry's options.
    may_drop = bool(choice.shapes) or any("." not in key or ".shape" in key for key in given)
    base = _with_settings(op, entry, given | _file_shapes(op, entry, given), may_drop)
    kinds = [base.input] if base.input.startswith(FILE) else choice.inputs or entry.inputs
    asked = list(map(parse_layout, choice.layouts or entry.layouts))
    layouts = [layout for layout in asked if len(base.shape) >= LAYOUTS[layout]]
    # LAYOUTS gives the fewest axes of each. If no layout fits, the user's are kept so that `create`
    # says why, and the entry's give way to contiguous.
    layouts = layouts or (asked if choice.layouts else ["contiguous"])
    for conditions in product(kinds or COMMON_KINDS, layouts, choice.threads or entry.threads):
        yield Case.create(op.name, base.dtype, base.shape, base.options, *conditions)


def expand(entries: _Entries, choice: Choice) -> list[Case]:
    """List the entries' cases with the choice's overrides, and skip entries that refuse them."""
    cases: list[Case] = []
    ops = list(dict.fromkeys(op for op, _ in entries))
    shapes: list[Shape | None] = [*map(parse_shape, choice.shapes)] or [None]
    for shape, settings in product(shapes, _parse_settings(choice.settings, ops)):
        fitting: list[Case] = []
        errors: dict[str, Exception] = {}
        for op, entry in entries:
            if choice.ops or set(settings) <= set(op.settings):
                reshaped = entry if shape is None else replace(entry, shape=shape)
                try:
                    fitting += _cases_of(op, reshaped, settings, choice)
                except (TypeError, ValueError) as error:
                    errors.setdefault(op.name, error)
        if not fitting:
            raise next(iter(errors.values()), ValueError(f"no op takes {', '.join(settings)}"))
        for name, reason in errors.items():
            if shape is None and not (settings or choice.layouts):  # No override is to blame.
                raise ValueError(f"a case of {name} is wrong: {reason}")
            if choice.ops and all(case.op != name for case in fitting):
                warn(f"{name} is left out: {reason}")
        cases += fitting
    return list(dict.fromkeys(cases))


def _cases_for_one_input(ops: Sequence[Op], choice: Choice) -> list[Case]:
    """List the cases of a choice with at most one input. A file's shape and format are defaults."""
    dtypes = [dtype_name(name, argument="--dtype") for name in choice.dtypes]
    kind = choice.inputs[0] if choice.inputs else ""
    if not kind.startswith(FILE):
        return expand(_catalogue(ops, dtypes, with_extra=bool(choice.ops)), choice)
    data = data_files.read_data(kind, dtypes[0] if dtypes else None)
    formats = dtypes or [data.dtype.name]
    choice = replace(choice, shapes=choice.shapes or [str(data.shape)])
    try:
        for dtype, shape in product(formats, choice.shapes):
            data_files.data_for(kind, dtype, parse_shape(shape))  # Raises if it cannot convert.
        return expand(_catalogue(ops, formats, with_extra=bool(choice.ops)), choice)
    except (TypeError, ValueError) as error:
        owner = f", for {ops[0].main} of {ops[0].name}," if len(ops) == 1 else ""
        blames_format = not dtypes and f"not {data.dtype.name}" in str(error)
        hint = ": --dtype converts it" if blames_format else ""
        facts = f"{data_files.file_text(kind)}{owner} is {data.dtype.name} of shape {data.shape}"
        raise ValueError(f"{facts}, and {error}{hint}") from None


def _by_operand(texts: Sequence[str]) -> dict[str, list[str]]:
    """Group the values of `OPERAND=VALUE` by operand. Any other text goes under the key ""."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        name, _, value = text.partition("=")
        is_named = name.isidentifier() and value and not data_files.names_a_file(text)
        groups.setdefault(name if is_named else "", []).append(value if is_named else text)
    return groups


def _cases_for_flags(choice: Choice) -> Iterator[Case]:
    """Turn flags for single operands into settings, and yield the cases of each set of inputs."""
    if not choice.ops:
        load_installed_ops()
    ops = list(map(find_op, choice.ops)) or list(OPS.values())
    choice = replace(choice, threads=list(map(parse_threads, choice.threads)))
    settings = list(choice.settings)
    for key in ("shape", "dtype", "layout"):  # `--shape w=3` means `--set w.shape=3`.
        values = _by_operand(getattr(choice, f"{key}s"))
        choice = replace(choice, **{f"{key}s": values.pop("", [])})
        settings += [f"{name}.{key}={value}" for name in values for value in values[name]]
    inputs = _by_operand(choice.inputs)
    candidates = [op for op in ops if inputs.keys() <= {"", *op.operands}]
    for name in list(inputs):  # A file for the main operand becomes the case's `input`.
        is_main = {op.main for op in candidates if name in op.operands} == {name}
        if is_main and all(parse_kind(text).startswith(FILE) for text in inputs[name]):
            inputs.setdefault("", []).extend(inputs.pop(name))
    for kinds in product(*(map(parse_kind, texts) for texts in inputs.values())):
        matches = data_files.expand_patterns(kinds)
        errors = []
        for match in matches:
            kind_of = dict(zip(inputs, match, strict=True))
            main = [kind_of.pop("")] if "" in kind_of else []
            more = [*settings, *(f"{name}.input={kind}" for name, kind in kind_of.items())]
            try:
                yield from _cases_for_one_input(ops, replace(choice, settings=more, inputs=main))
            except ValueError as error:
                errors.append(error)
        if len(errors) == len(matches):
            raise errors[0]
        for reason in errors:
            warn(f"left out: {reason}")


def _require_memory_for(case: Case, workers: int) -> None:
    """Raise if the case would not fit beside this many worker processes, by a rough count."""
    # The harness holds two inputs, their exact results and one array in transit. Each worker holds
    # two inputs twice and three outputs, and its kernel may need as much again.
    read, written, elements = case.sizes
    per_worker = 6 * (read + written)
    harness = per_worker + 18 * elements  # Each exact result has 9 more bytes for an element.
    require_memory(harness + workers * per_worker, f"case {case.id}", in_one_process=harness)
    if max(case.shape, default=0) >= 2**48:  # An empty array fits in memory with any other axes.
        raise ValueError(f"case {case.id} has an axis that is too long")


def select_cases(choice: Choice, *, workers: int | None = None) -> list[Case]:
    """List the chosen cases. Raises ValueError or TypeError if a part of the choice gives none.

    With a number of `workers`, it also refuses a case that would not fit in memory.
    """
    if choice.ids and any(astuple(replace(choice, ids=()))):
        raise ValueError("--case names whole cases, so it takes no other choice of cases")
    cases = map(Case.from_id, choice.ids) if choice.ids else _cases_for_flags(choice)
    # Cases with the same data come together, so that their exact results are computed once.
    groups: dict[str, list[Case]] = {}
    for case in dict.fromkeys(cases):
        groups.setdefault(case.id if choice.ids else case.data, []).append(case)
        if workers is not None:
            _require_memory_for(case, workers)
    return [case for group in groups.values() for case in group]
