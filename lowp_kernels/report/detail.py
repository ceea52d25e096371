"""Where a record's error is, in the words that the terminal and the site both show."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowp_kernels.accuracy.distribution import BIN_EDGES
from lowp_kernels.ops import BUILT_IN
from lowp_kernels.records.record import Record
from lowp_kernels.report.rows import format_ulp
from lowp_kernels.support.names import listing, plain

_FRACTIONS = {0.0625: "1/16", 0.125: "1/8", 0.25: "1/4", 0.5: "1/2"}
BIN_NAMES = (
    *(f"≤ {_FRACTIONS.get(edge, f'{edge:.0f}')}" for edge in BIN_EDGES[:-1]),
    f"> {BIN_EDGES[-2]:.0f}",
    "NaN or ∞",
)
_SAMPLE = 6
"""How many inputs are shown where there are too many to show them all."""
DAMAGED = LookupError, OverflowError, TypeError, ValueError
Lines = list[tuple[str, str]]


@dataclass(frozen=True)
class Picture:
    """How the errors of one result are distributed, and where they lie."""

    histogram: list[int]
    map: list[list[int]] | None
    """Bins, with the first row at the top."""
    axes: list[tuple[int, int]]
    """The number and length of the map's one or two axes."""
    map_title: str


@dataclass(frozen=True)
class Explanation:
    worst: Lines
    picture: Picture
    snippet: str
    command: str
    """It measures the case again. Like the snippet, it is empty for a test's record."""


def picture_of(detail: Mapping[str, Any]) -> Picture:
    """Raises one of DAMAGED."""
    last, shape = len(BIN_NAMES) - 1, list(map(int, detail["shape"]))
    cells = [[min(max(ord(c) - ord("a"), 0), last) for c in row] for row in detail["map"] or ()]
    axes = [(int(n), shape[n]) for n in detail.get("map_axes") or range(len(shape))[-2:]]
    size = "×".join(map(str, shape)) + "-element" * (len(shape) == 1)
    title = f"Map of the {size} result"
    if axes and len(axes) < len(shape):
        title += f", along {'axes' if len(axes) > 1 else 'axis'} {listing(str(n) for n, _ in axes)}"
    return Picture(list(map(int, detail["histogram"]))[: last + 1], cells or None, axes, title)


def worst_lines(record: Record, worst: Mapping[str, Any], first: Lines) -> Lines:
    """The lines that say where the worst element is, and then its values."""
    exact = f"in {record.reference}" if record.reference else "exact", worst["exact"]
    got = f"{worst['got']}, which is {format_ulp(float(worst['ulp']))} ULP from exact"
    lines = *first, exact, ("rounded", worst["rounded"]), ("got", got)
    return [(name, plain(str(text))) for name, text in lines]


def _snippet(record: Record, detail: Mapping[str, Any]) -> str:
    case = record.case
    if not all(name.isidentifier() for name in (case.op, *case.arguments)):
        return ""
    values = {name: tuple(x) if isinstance(x, list) else x for name, x in case.arguments.items()}
    which = f"[{list(record.results).index(detail['result'])}]" if record.results else ""
    if not record.reference and case.op in BUILT_IN and BUILT_IN[case.op].quantized == "gives":
        which = f".{detail['result']}" if detail["result"].isidentifier() else which
    index = ", ".join(str(int(i)) for i in detail["index"]) or "()"
    inputs = ", ".join(re.findall(r"(\w+)(?:\[[^\]]*\])?", detail["source"]))
    # Where an operand may be absent, the others go by name.
    by_name = not record.reference and case.op in BUILT_IN and bool(BUILT_IN[case.op].optional)
    given = re.sub(r", (\w+)", r", \1=\1", inputs) if by_name else inputs
    arguments = ", ".join([given, *(f"{name}={value!r}" for name, value in values.items())])
    backend = repr(detail.get("backend", record.backend))
    kernel = f"backend={backend}" + f", accuracy={record.accuracy!r}" * (not record.is_default)
    function = f"call({case.op!r}, " if record.reference or by_name else f"{case.op}("
    modules = ["lk", "torch"] if detail.get("arrays") == "torch" else ["lk"]
    lines = [
        "import lowp_kernels as lk",
        *(f"import {module}" for module in modules[1:]),
        "",
        *(f"{module}.set_num_threads({record.threads!r})" for module in modules),
        *([f"lk.load_backend({backend})"] if record.reference else []),
        f"{inputs} = lk.case_input({case.id!r}, {int(detail['variant'])})",
        f"got = lk.{function}{arguments}, {kernel})",
        f"error = lk.ulp_error(got, lk.reference({case.op!r}, {arguments}))",
        f"print(float(got{which}[{index}]), error)",
    ]
    return "\n".join(lines)


def _explain(record: Record, detail: Mapping[str, Any]) -> Explanation:
    place = f"{list(detail['index'])} of {detail.get('result', 'the result')}"
    if "source" not in detail:
        worst = worst_lines(record, detail, [("element", place)])
        return Explanation(worst, picture_of(detail), "", "")
    inputs, count = list(map(str, detail["inputs"])), int(detail["source_count"])
    more = f", … ({count:,} in all)" if count > len(inputs) else ""
    inputs = inputs[:_SAMPLE] if more else inputs
    first = [
        ("element", f"{place}, for input {int(detail['variant'])}"),
        ("inputs", f"{detail['source']} = {', '.join(inputs) or 'nothing'}{more}"),
    ]
    words = ["lowp", "explain", record.case.id, "--backend", detail.get("backend", record.backend)]
    words += [] if record.is_default else ["--accuracy", record.accuracy]
    return Explanation(
        worst_lines(record, detail, first),
        picture_of(detail),
        _snippet(record, detail),
        shlex.join(map(plain, words)),
    )


def explain(record: Record) -> Explanation | None:
    """None if the record has no detail, or one that was damaged."""
    try:
        return _explain(record, record.detail) if record.detail else None
    except DAMAGED:
        return None
