"""Turn a record's stored `detail` into what the terminal and the site show of its error.

That is the worst element, a histogram and a map of the errors, and code that reproduces them. In a
detail, `variant` is the number of the case's input that had the worst element. `source` names the
slices of the operands that the element depends on, as in `x[3, 0:64]`. These hold
`source_count` values, of which `inputs` has some or all. Where privacy.py has taken the values out,
there are no `inputs`, `exact`, `rounded` or `got`.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lowp_kernels.accuracy.distribution import BIN_EDGES
from lowp_kernels.records.record import Detail, Record
from lowp_kernels.report.snippets import command, snippet
from lowp_kernels.support.names import format_number, listing, plain

_FRACTIONS = {0.0625: "1/16", 0.125: "1/8", 0.25: "1/4", 0.5: "1/2"}
BIN_NAMES = (
    *(f"≤ {_FRACTIONS.get(edge, f'{edge:.0f}')}" for edge in BIN_EDGES[:-1]),
    f"> {BIN_EDGES[-2]:.0f}",
    "NaN or ∞",
)
_INPUTS_SHOWN = 6  # This many inputs of the worst element are shown, if not all were stored.
_VALUES_LEFT_OUT = "left out, as they may be your own data: --data-values puts them in"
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
    distance = f"{format_number(float(worst['ulp']))} ULP from exact"
    if "got" not in worst:
        lines = [*first, ("error", distance), ("values", _VALUES_LEFT_OUT)]
        return [(name, plain(text)) for name, text in lines]
    # Only a user's op has a `reference`: the precision that its function ran in, such as float64.
    exact = f"in {record.reference}" if record.reference else "exact", worst["exact"]
    got = f"{worst['got']}, which is {distance}"
    lines = [*first, exact, ("rounded", worst["rounded"]), ("got", got)]
    return [(name, plain(str(text))) for name, text in lines]


def _explain(record: Record, detail: Detail, commit: str) -> Explanation:
    place = f"{list(detail['index'])} of {detail.get('result', 'the result')}"
    # A pytest test made its own inputs, which we cannot make again.
    if "source" not in detail or not record.case.op:
        return Explanation(worst_lines(record, detail, [("element", place)]), picture_of(detail))
    source = detail["source"]
    if "inputs" in detail:
        inputs = list(map(str, detail["inputs"]))
        if (count := int(detail["source_count"])) > len(inputs):
            inputs = [*inputs[:_INPUTS_SHOWN], f"… ({count:,} in all)"]
        source += f" = {', '.join(inputs) or 'nothing'}"
    first = [("element", f"{place}, for input {int(detail['variant'])}"), ("inputs", source)]
    ways = snippet(record, detail, commit), command(record, detail, commit)
    return Explanation(worst_lines(record, detail, first), picture_of(detail), *ways)


def explain(record: Record, commit: str = "") -> Explanation | None:
    """Explain the record's error. Returns None if it has no detail, or a damaged one.

    With the `commit` that it was measured at, the snippet and the command run that commit.
    """
    with suppress(*DAMAGED):
        return _explain(record, record.detail, commit) if record.detail else None
    return None
