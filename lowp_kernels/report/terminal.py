"""Tables for a terminal of 100 columns."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.records.record import Record
from lowp_kernels.report import rows as words
from lowp_kernels.report.rows import PEER, Row, kernel_name
from lowp_kernels.support.names import plain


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


def _short(name: str, limit: int = 16) -> str:
    """A name that wrapped would put its figures on the wrong lines."""
    return name if len(name) <= limit else f"{name[: limit - 7]}…{name[-6:]}"


def _lines(row: Row) -> Iterator[list[Text]]:
    """The cells of the row, and then of each of its results."""
    yield [Text(cell, row_style(row)) for cell in (_short(row.kernel), *row.cells)]
    for name, cells in row.result_cells.items():
        yield [Text(cell, "dim") for cell in (_short(f"  {name}"), *cells)]


def print_records(console: Console, records: Sequence[Record]) -> None:
    by_case = words.rows_by_case(records)
    table = make_table(("case", "backend", *words.HEADINGS), 1, lines=True)
    table.columns[1].justify = "left"
    for case, rows in by_case.items():
        lines = [line for row in rows for line in _lines(row)]
        columns = (Text("\n").join(column) for column in zip(*lines, strict=True))
        table.add_row("\n".join(words.describe_case(case)), *columns)
    every_row = [row for rows in by_case.values() for row in rows]
    if every_row:
        console.print(table)
    if len(by_case) > 1 and (summary := list(words.summarise(every_row))):
        table = make_table(words.SUMMARY_HEADINGS, 2)
        for line in summary:
            table.add_row(*line)
        console.print("", table, sep="\n")
        console.print(f"\nvs {PEER}: geometric mean of the speed-ups on normal data.", style="dim")
    for backend, gpu in dict.fromkeys((r.backend, r.gpu) for r in records if r.gpu):
        console.print(plain(f"{backend} ran on {gpu}"), style="dim")
    print_problems(console, every_row)


def print_problems(console: Console, every_row: Sequence[Row]) -> None:
    records = [row.record for row in every_row]
    references = [(record.case.op, record.reference) for record in records]
    notes = [
        *(f"The reference of {op} is in {kind}, and not exact." for op, kind in references if kind),
        *(f"unsupported: {r.reason}" for r in records if r.status == "unsupported" and r.reason),
        *(f"{kernel_name(r)} varies from call to call on {r.case.id}" for r in records if r.least),
    ]
    for note in dict.fromkeys(notes):
        console.print(plain(note), style="dim")
    for row in (row for row in every_row if row.problem):
        console.print(f"FAILED {row.record.case.id}\n  {row.kernel}: {row.problem}", style="red")


def _summarise_kernels(backend: BackendInfo) -> str:
    by_class: dict[str, dict[str, None]] = {}
    for op, accuracy in backend.kernels:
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
