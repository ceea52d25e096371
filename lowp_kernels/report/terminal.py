"""Tables for a terminal of 100 columns."""

import os
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.records.record import Record
from lowp_kernels.report import rows as words
from lowp_kernels.report.rows import PEER, Row
from lowp_kernels.support.names import plain


def make_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 100
    return console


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


def _lines(row: Row) -> Iterator[tuple[list[str], str]]:
    """The cells and the style of the row, and then of each of its results."""
    yield [_short(row.kernel), *row.cells], row_style(row)
    for name, cells in row.result_cells.items():
        yield [_short(f"  {name}"), *cells], "dim"


def print_records(console: Console, records: Sequence[Record]) -> None:
    by_case = words.rows_by_case(records)
    headings = (
        "case",
        "backend",
        "time",
        "95%",
        f"vs {PEER}",
        "% of bandwidth",
        "max ULP",
        "misrounded",
    )
    table = make_table(headings, 1, lines=True)
    table.columns[1].justify = "left"
    for case, rows in by_case.items():
        lines = [
            [Text(cell, style) for cell in cells] for row in rows for cells, style in _lines(row)
        ]
        columns = (Text("\n").join(column) for column in zip(*lines, strict=True))
        table.add_row("\n".join(words.describe_case(case)), *columns)
    every_row = [row for rows in by_case.values() for row in rows]
    if every_row:
        console.print(table)
    if len(by_case) > 1 and (summary := words.summarise(every_row)):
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
    for op, kind in dict.fromkeys((r.case.op, r.reference) for r in records if r.reference):
        console.print(plain(f"The reference of {op} is in {kind}, and not exact."), style="dim")
    skipped = (r.reason for r in records if r.status == "unsupported" and r.reason)
    for reason in dict.fromkeys(skipped):
        console.print(f"unsupported: {plain(reason)}", style="dim")
    for row in every_row:
        if row.record.least:
            console.print(
                f"{row.kernel} varies from call to call on {row.record.case.id}", style="dim"
            )
    for row in every_row:
        if row.problem:
            console.print(
                f"FAILED {row.record.case.id}\n  {row.kernel}: {row.problem}", style="red"
            )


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
