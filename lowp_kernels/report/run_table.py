"""The tables of a run's cases and the notes under them, which the terminal and Markdown share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lowp_kernels.cases.label import Label
from lowp_kernels.report.rows import (
    COLUMNS,
    SPEEDUP,
    Row,
    baselines_of,
    error_figures,
    kernel_name,
    speedup_text,
    versus,
)
from lowp_kernels.support.names import format_number, format_seconds, listing, plain

_SECONDS_TO_FILL_A_GPU = 1e-5  # A rough limit, under which `_TOO_SMALL` is printed.
_TOO_SMALL = "A kernel of a few microseconds does not fill a GPU: --fill-gpu enlarges the cases."
_UNKNOWN_CLOCK = "The GPU's clock is unknown, so throttling would go unseen: install nvidia-ml-py."


class Line(NamedTuple):
    """A kernel's figures, or a detail under them, such as the error of one of its results."""

    name: str
    figures: Mapping[str, str]
    """The texts by column. Any may be missing."""
    row: Row | None = None
    """None in a line of detail."""


def _lines(row: Row, baselines: Sequence[str]) -> Iterator[Line]:
    speedup = speedup_text(row.speedup, row.baseline, baselines)
    yield Line(row.kernel, row.figures | {SPEEDUP: speedup}, row)
    for name, result in (row.record.results or {}).items():
        yield Line(plain(name), error_figures(result.error))
    if state := row.record.gpu_state:
        yield Line("on the host", {"time": format_seconds(state.host_seconds)})
    if (review := row.record.review) and review.snr_db is not None:
        yield Line(f"SNR {format_number(review.snr_db)} dB", {})


class RunTable:
    """Some cases, with a line for each kernel, and only the columns that have something to show."""

    def __init__(self, by_case: Mapping[Label, Sequence[Row]], baselines: Sequence[str]) -> None:
        self.blocks = {
            case: [line for row in rows for line in _lines(row, baselines)]
            for case, rows in by_case.items()
        }
        lines = [line for block in self.blocks.values() for line in block]
        self.headings = {
            column: versus(baselines) if column == SPEEDUP else column
            for column in COLUMNS
            if any(line.figures.get(column) for line in lines)
        }

    def cells(self, line: Line) -> list[str]:
        return [line.figures.get(column, "") for column in self.headings]


def tables_of(by_case: Mapping[Label, Sequence[Row]]) -> list[RunTable]:
    """Make a table for each baseline, so that a heading can name what its speed-ups are over."""
    baselines = {case: tuple(baselines_of(rows)) for case, rows in by_case.items()}
    # A case with no speed-up fits in any table, and goes in the largest.
    counts = Counter(filter(None, baselines.values()))
    usual = max(counts, key=counts.__getitem__, default=())
    groups: dict[tuple[str, ...], dict[Label, Sequence[Row]]] = {}
    for case, rows in by_case.items():
        groups.setdefault(baselines[case] or usual, {})[case] = rows
    return [RunTable(group, names) for names, group in groups.items()]


def notes_on(rows: Sequence[Row], *, unsupported: bool = True) -> list[str]:
    """List each distinct note once. `unsupported` adds the reasons why kernels declined cases."""
    records = [row.record for row in rows]
    # `reference` is set only where a user's inexact reference names what it computes in, and
    # `least`, the lowest of each error figure, only where a kernel's bits vary between calls.
    ops_by_reference: dict[str, dict[str, None]] = {}
    for record in records:
        if record.reference:
            ops_by_reference.setdefault(record.reference, {})[record.case.op] = None
    reasons = [r.reason for r in records if unsupported and r.status == "unsupported"]
    notes = [
        *(f"{r.backend} ran on {r.gpu}" for r in records if r.gpu),
        *(_UNKNOWN_CLOCK for r in records if r.gpu_state and not r.gpu_state.megahertz),
        *(_TOO_SMALL for r in records if r.gpu and (r.seconds or 1) < _SECONDS_TO_FILL_A_GPU),
        *(
            f"The reference of {listing(ops)} is in {kind}, and not exact."
            for kind, ops in ops_by_reference.items()
        ),
        *(f"unsupported: {reason}" for reason in reasons if reason),
        *(f"{kernel_name(r)} varies from call to call on {r.case.id}" for r in records if r.least),
        *(f"{row.kernel} on {row.record.case.id}: {note}" for row in rows for note in row.notes),
    ]
    return list(dict.fromkeys(map(plain, notes)))


def failed_checks(rows: Sequence[Row]) -> list[Row]:
    """Pick one case for each kernel that fails the check, on normal data if there is one."""
    failing = (row for row in rows if row.verdict == "failed" and not row.problem)
    first_of_kernel: dict[str, Row] = {}
    for row in sorted(failing, key=lambda row: row.record.case.input != "normal"):
        first_of_kernel.setdefault(row.kernel, row)
    return list(first_of_kernel.values())
