"""The table of cases and the list of backends, for a terminal of 100 columns."""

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

_SECONDS_TO_FILL_A_GPU = 1e-5  # A rough limit, under which `_TOO_SMALL` is printed.
_TOO_SMALL = "A kernel of a few microseconds does not fill a GPU: --fill-gpu enlarges the cases."
_UNKNOWN_CLOCK = "The GPU's clock is unknown, so throttling would go unseen: install nvidia-ml-py."


def make_table(headings: Sequence[str], text_columns: int, *, lines: bool = False) -> Table:
    """Make an empty table, whose first columns hold text and whose others hold figures."""
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, show_lines=lines)
    table.padding = (0, 1, 0, 0)
    for index, heading in enumerate(headings):
        if index < text_columns:
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    return table


def row_style(row: Row) -> str:
    if row.problem or row.verdict == "failed":
        return "bold red"
    if row.record.error is None:
        return "dim"
    return "yellow" if row.record.error.misrounded else ""


def shortened(name: str, limit: int = 16) -> str:
    """Cut the middle from a long name, as one that wrapped would put figures on the wrong lines."""
    return name if len(name) <= limit else f"{name[: limit - 7]}…{name[-6:]}"


def _lines(row: Row) -> Iterator[tuple[list[str], str]]:
    """Yield the cells and the style of a row's own line, and of the lines of detail under it."""
    yield [shortened(row.kernel), *row.cells, row.verdict], row_style(row)
    for name, cells in row.result_cells.items():
        yield [shortened(f"  {name}"), *cells], "dim"
    if state := row.record.gpu_state:
        yield ["  on the host", format_seconds(state.host_seconds)], "dim"
    if (review := row.record.review) and review.snr_db is not None:
        yield [f"  SNR {review.snr_db:.2f} dB"], "dim"


def print_table(console: Console, by_case: Mapping[Label, Sequence[Row]]) -> None:
    """Print a block for each case, with a line for each kernel."""
    headings = ["backend", *words.HEADINGS]
    if any(row.verdict for rows in by_case.values() for row in rows):
        # The longest heading takes two lines, to make room.
        headings = [*(heading.replace("% of ", "% of\n") for heading in headings), "check"]
    table = make_table(["case", *headings], 1, lines=True)
    table.columns[1].justify = "left"
    for case, rows in by_case.items():
        lines = [line for row in rows for line in _lines(row)]
        # A case is one row, whose cells hold a line for each kernel. The slice pads a short line.
        columns = [
            Text("\n").join(Text("".join(cells[n : n + 1]), style) for cells, style in lines)
            for n in range(len(headings))
        ]
        table.add_row("\n".join(words.describe_case(case)), *columns)
    if by_case:
        console.print(table)


def print_notes(console: Console, rows: Sequence[Row], *, unsupported: bool = True) -> None:
    """Print each distinct note once. `unsupported` adds the reasons why kernels declined cases."""
    records = [row.record for row in rows]
    # `reference` is set only where a user's inexact reference names what it computes in, and
    # `least`, the lowest of each error figure, only where a kernel's bits vary between calls.
    references = [(record.case.op, record.reference) for record in records]
    reasons = [r.reason for r in records if unsupported and r.status == "unsupported"]
    notes = [
        *(f"{r.backend} ran on {r.gpu}" for r in records if r.gpu),
        *(_UNKNOWN_CLOCK for r in records if r.gpu_state and not r.gpu_state.megahertz),
        *(_TOO_SMALL for r in records if r.gpu and (r.seconds or 1) < _SECONDS_TO_FILL_A_GPU),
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
