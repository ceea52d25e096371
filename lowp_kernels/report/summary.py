"""The one screen that a comparison of several cases ends with."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowp_kernels.records.record import Record
from lowp_kernels.report.conclusion import HEADINGS, Conclusion, KernelSummary
from lowp_kernels.report.rows import PEER, rows_by_case
from lowp_kernels.report.terminal import (
    make_table,
    print_failures,
    print_notes,
    print_table,
    shortened,
)
from lowp_kernels.support.names import format_ratio, plain

_MOST_LINES, _MOST_FAILURES, _OP_WIDTH, _CELL_WIDTH = 20, 4, 22, 15


def _style(own: KernelSummary) -> str:
    return "bold red" if own.has_failed else "yellow" if own.inexact else ""


def _long_table(conclusion: Conclusion) -> Table:
    table = make_table(HEADINGS, 2)
    for op, found in conclusion.ops.items():
        for name, own in found.kernels.items():
            table.add_row(plain(op), plain(name), *own.cells, style=_style(own))
    return table


def _cell(own: KernelSummary | None) -> Text:
    if own is None:
        return Text()
    return Text.assemble(f"{format_ratio(own.speedup):>6} ", (own.error, _style(own)))


def _wide_table(conclusion: Conclusion, width: int) -> Iterator[Table | str]:
    """A column for each kernel that fits, and a line for each of those with fewer ops."""
    kernels = [name for name, _ in conclusion.kernels.most_common()]
    columns = kernels[: max((width - _OP_WIDTH) // _CELL_WIDTH, 1)]
    headings = "op", *(f" {shortened(plain(name), _CELL_WIDTH - 2)}" for name in columns)
    table = make_table(headings, len(headings))
    for op, found in conclusion.ops.items():
        table.add_row(plain(op), *(_cell(found.kernels.get(name)) for name in columns))
    yield table
    for name in kernels[len(columns) :]:
        cells = {op: x.kernels[name] for op, x in conclusion.ops.items() if name in x.kernels}
        texts = (" ".join([op, *_cell(own).plain.split()]) for op, own in cells.items())
        yield plain(f"{name}: {'; '.join(texts)}")


def _print_summary(console: Console, conclusion: Conclusion) -> None:
    if conclusion.kernels.total() <= _MOST_LINES:
        console.print(_long_table(conclusion))
        key = f"vs {PEER}: the geometric mean of the speed-ups on normal data."
    else:
        console.print(*_wide_table(conclusion, console.width), sep="\n")
        key = f"Each cell: the mean speed-up over {PEER} on normal data, then max ULP unless exact."
    console.print(key, style="dim")
    console.print("", *conclusion.sentences(), sep="\n", style="bold")


def print_records(console: Console, records: Sequence[Record], *, table: bool = True) -> None:
    """Every case if `table`, and then what they come to."""
    by_case = rows_by_case(records)
    rows = [row for own in by_case.values() for row in own]
    conclusion = Conclusion(rows)
    has_summary = bool(conclusion.ops) and (len(by_case) > 1 or not table)
    if table or not has_summary:
        print_table(console, by_case)
    print_notes(console, rows, unsupported=table or not has_summary)
    failed = [row for row in rows if row.problem]
    if not has_summary or failed[_MOST_FAILURES:]:
        print_failures(console, failed)
    if not has_summary:
        return
    console.print()
    _print_summary(console, conclusion)
    print_failures(console, failed[:_MOST_FAILURES])
    if more := len(failed[_MOST_FAILURES:]):
        console.print(f"{more:,} more failed, and are listed above.", style="red")
    elif not failed and any(row.record.promise for row in rows):
        console.print("Every promise was kept.")
