"""Tables for a terminal of 100 columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.report import rows as words
from lowp_kernels.report.rows import Row, kernel_name
from lowp_kernels.support.names import format_seconds, plain

_FILLS_A_GPU = 1e-5
_TOO_SMALL = "A kernel of a few microseconds does not fill a GPU: --fill-gpu enlarges the cases."
_UNKNOWN_CLOCK = "The GPU's clock is unknown, so throttling would go unseen: install nvidia-ml-py."


def make_table(headings: Sequence[str], text_columns: int, *, lines: bool = False) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, show_lines=lines)
    table.padding = (0, 1, 0, 0)
    for index, heading in enumerate(headings):
        if index < text_columns:
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    return table


def row_style(row: Row) -> str:
    if row.problem:
        return "bold red"
    if row.record.error is None:
        return "dim"
    return "yellow" if row.record.error.misrounded else ""


def shortened(name: str, limit: int = 16) -> str:
    """A name that wrapped would put its figures on the wrong lines."""
    return name if len(name) <= limit else f"{name[: limit - 7]}…{name[-6:]}"


def _lines(row: Row) -> Iterator[list[Text]]:
    """The cells of the row, and then of each of its results."""
    yield [Text(cell, row_style(row)) for cell in (shortened(row.kernel), *row.cells)]
    for name, cells in row.result_cells.items():
        yield [Text(cell, "dim") for cell in (shortened(f"  {name}"), *cells)]
    if state := row.record.gpu_state:
        yield [
            Text(cell, "dim")
            for cell in ("  on the host", format_seconds(state.host_seconds), *[""] * 5)
        ]
    if (review := row.record.review) and review.snr_db is not None:
        yield [Text(cell, "dim") for cell in (f"  SNR {review.snr_db:.2f} dB", *[""] * 6)]


def print_table(console: Console, by_case: Mapping[Label, Sequence[Row]]) -> None:
    table = make_table(("case", "backend", *words.HEADINGS), 1, lines=True)
    table.columns[1].justify = "left"
    for case, rows in by_case.items():
        lines = [line for row in rows for line in _lines(row)]
        columns = (Text("\n").join(column) for column in zip(*lines, strict=True))
        table.add_row("\n".join(words.describe_case(case)), *columns)
    if by_case:
        console.print(table)


def print_notes(console: Console, rows: Sequence[Row], *, unsupported: bool = True) -> None:
    records = [row.record for row in rows]
    references = [(record.case.op, record.reference) for record in records]
    reasons = [r.reason for r in records if unsupported and r.status == "unsupported"]
    notes = [
        *(f"{r.backend} ran on {r.gpu}" for r in records if r.gpu),
        *(_UNKNOWN_CLOCK for r in records if r.gpu_state and not r.gpu_state.megahertz),
        *(_TOO_SMALL for r in records if r.gpu and (r.seconds or 1) < _FILLS_A_GPU),
        *(f"The reference of {op} is in {kind}, and not exact." for op, kind in references if kind),
        *(f"unsupported: {reason}" for reason in reasons if reason),
        *(f"{kernel_name(r)} varies from call to call on {r.case.id}" for r in records if r.least),
        *(f"{row.kernel} on {row.record.case.id}: {note}" for row in rows for note in row.notes),
    ]
    for note in dict.fromkeys(notes):
        console.print(plain(note), style="dim")


def print_failures(console: Console, rows: Iterable[Row]) -> None:
    for row in (row for row in rows if row.problem):
        console.print(f"FAILED {row.record.case.id}\n  {row.kernel}: {row.problem}", style="red")


def _summarise_kernels(backend: BackendInfo) -> str:
    by_class: dict[str, dict[str, None]] = {}
    for op, _, accuracy in backend.kernels:
        by_class.setdefault(accuracy, {})[op] = None
    return "\n".join(f"{accuracy}: {', '.join(ops)}" for accuracy, ops in by_class.items())


def print_backends(console: Console, backends: Iterable[BackendInfo]) -> None:
    table = make_table(("backend", "status", "details"), 3)
    for backend in backends:
        if backend.problem is None:
            details = [plain(backend.description), _summarise_kernels(backend) or "no kernels"]
            table.add_row(plain(backend.name), "available", "\n".join(filter(None, details)))
        else:
            table.add_row(plain(backend.name), Text("unavailable", "red"), plain(backend.problem))
    console.print(table)
