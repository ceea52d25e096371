"""Turn a record's stored `detail` into what the terminal and the site show of its error.

That is the worst element, a histogram and a map of the errors, and code that reproduces them. In a
detail, `variant` is the number of the case's input that had the worst element. `source` names the
slices of the operands that the element depends on, as in `x[3, 0:64]`. These hold
`source_count` values, of which `inputs` has some or all.
"""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lowp_kernels.accuracy.distribution import BIN_EDGES
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.records.record import Record
from lowp_kernels.support.names import format_number, listing, plain

_FRACTIONS = {0.0625: "1/16", 0.125: "1/8", 0.25: "1/4", 0.5: "1/2"}
BIN_NAMES = (
    *(f"≤ {_FRACTIONS.get(edge, f'{edge:.0f}')}" for edge in BIN_EDGES[:-1]),
    f"> {BIN_EDGES[-2]:.0f}",
    "NaN or ∞",
)
_INPUTS_SHOWN = 6  # This many inputs of the worst element are shown, if not all were stored.
DAMAGED = LookupError, OverflowError, TypeError, ValueError  # What reading a damaged detail raises.
Stored = Mapping[str, Any]
Lines = list[tuple[str, str]]  # Each line has a name and a text.


@dataclass(frozen=True)
class Picture:
    """How the errors of one result are distributed, and where they lie."""

    histogram: list[int]
    map: list[list[int]] | None
    """For each cell of a grid over the result, the histogram's bin of its worst element."""
    axes: list[tuple[int, int]]
    """The index and the length of each of the map's one or two axes."""
    map_title: str


@dataclass(frozen=True)
class Explanation:
    """The worst element, the picture, and Python code and a command that measure them again."""

    worst: Lines
    picture: Picture
    snippet: str = ""
    command: str = ""


def picture_of(detail: Stored) -> Picture:
    """Read the histogram and the map, whose bins are stored as letters. Raises one of DAMAGED."""
    last = len(BIN_NAMES) - 1
    shape = list(map(int, detail["shape"]))
    cells = [[min(max(ord(c) - ord("a"), 0), last) for c in row] for row in detail["map"] or ()]
    axes = [(int(n), shape[n]) for n in detail.get("map_axes") or range(len(shape))[-2:]]
    size = f"{shape[0]}-element" if len(shape) == 1 else "×".join(map(str, shape))
    title = f"Map of the {size} result"
    if axes and len(axes) < len(shape):
        title += f", along {'axes' if len(axes) > 1 else 'axis'} {listing(str(n) for n, _ in axes)}"
    return Picture(list(map(int, detail["histogram"]))[: last + 1], cells or None, axes, title)


def worst_lines(record: Record, worst: Stored, first: Lines) -> Lines:
    """Add the worst element's values to the `first` lines, which say where it is."""
    # Only a user's op has a `reference`: the precision that its function ran in, such as float64.
    exact = f"in {record.reference}" if record.reference else "exact", worst["exact"]
    got = f"{worst['got']}, which is {format_number(float(worst['ulp']))} ULP from exact"
    lines = *first, exact, ("rounded", worst["rounded"]), ("got", got)
    return [(name, plain(str(text))) for name, text in lines]


def _snippet(record: Record, detail: Stored) -> str:
    """Write a Python program that prints the worst element and the error again."""
    case = record.case
    # The names come from a file, and go into code that the user will run.
    if not all(name.isidentifier() for name in (case.op, *case.arguments)):
        return ""
    # `record.reference` is set for a user's op alone, which may have the name of one of ours.
    built_in = None if record.reference else BUILT_IN.get(case.op)
    result = f"[{list(record.results).index(detail['result'])}]" if record.results else ""
    # A quantizer gives its results as attributes, and any other op as a tuple.
    if built_in and built_in.quantized == "gives" and detail["result"].isidentifier():
        result = f".{detail['result']}"
    index = ", ".join(str(int(i)) for i in detail["index"]) or "()"
    # The operands' names are taken from a text such as "x[3, 0:8], weight[0:8]".
    operands = ", ".join(re.findall(r"(\w+)(?:\[[^\]]*\])?", detail["source"]))
    # Where an operand may be absent, those after the first go by name, through `lk.call`. The op's
    # own function may have options before them.
    by_name = built_in and built_in.optional
    arguments = re.sub(r", (\w+)", r", \1=\1", operands) if by_name else operands
    for name, value in case.arguments.items():
        arguments += f", {name}={tuple(value) if isinstance(value, list) else value!r}"
    # The detail has what loads the backend, such as its file. The record has only its name.
    backend = repr(detail.get("backend", record.backend))
    accuracy = "" if record.is_default else f", accuracy={record.accuracy!r}"
    function = f"call({case.op!r}, " if record.reference or by_name else f"{case.op}("
    modules = ["lk", "torch"] if detail.get("arrays") == "torch" else ["lk"]
    lines = [
        "import lowp_kernels as lk",
        *(f"import {module}" for module in modules[1:]),
        "",
        *(f"{module}.set_num_threads({record.threads!r})" for module in modules),
        *([f"lk.load_backend({backend})"] if record.reference else []),
        f"{operands} = lk.case_input({case.id!r}, {int(detail['variant'])})",
        f"got = lk.{function}{arguments}, backend={backend}{accuracy})",
        f"error = lk.ulp_error(got, lk.reference({case.op!r}, {arguments}))",
        f"print(float(got{result}[{index}]), error)",
    ]
    return "\n".join(lines)


def _explain(record: Record, detail: Stored) -> Explanation:
    place = f"{list(detail['index'])} of {detail.get('result', 'the result')}"
    if "source" not in detail:  # A pytest test made it, so we cannot make its inputs again.
        return Explanation(worst_lines(record, detail, [("element", place)]), picture_of(detail))
    inputs = list(map(str, detail["inputs"]))
    if (count := int(detail["source_count"])) > len(inputs):
        inputs = [*inputs[:_INPUTS_SHOWN], f"… ({count:,} in all)"]
    first = [
        ("element", f"{place}, for input {int(detail['variant'])}"),
        ("inputs", f"{detail['source']} = {', '.join(inputs) or 'nothing'}"),
    ]
    words = ["lowp", "explain", record.case.id, "--backend", detail.get("backend", record.backend)]
    words += [] if record.is_default else ["--accuracy", record.accuracy]
    worst = worst_lines(record, detail, first)
    command = shlex.join(map(plain, words))
    return Explanation(worst, picture_of(detail), _snippet(record, detail), command)


def explain(record: Record) -> Explanation | None:
    """Explain the record's error. Returns None if it has no detail, or a damaged one."""
    with suppress(*DAMAGED):
        return _explain(record, record.detail) if record.detail else None
    return None
