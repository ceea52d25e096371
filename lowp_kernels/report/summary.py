"""The one screen that a comparison of several cases ends with."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowp_kernels.records.record import Record
from lowp_kernels.report import terminal
from lowp_kernels.report.conclusion import HEADINGS, Conclusion, KernelSummary
from lowp_kernels.report.rows import PEER, Row, rows_by_case
from lowp_kernels.support.names import format_ratio, plain

_MOST_LINES = 20
"""With more pairs of op and kernel than this, the table has a column for each kernel instead."""
_MOST_FAILURES = 4  # How many failures fit under the summary on one screen.
_OP_WIDTH = 22
_CELL_WIDTH = 15


def _style(summary: KernelSummary) -> str:
    if summary.has_failed or summary.failed_checks:
        return "bold red"
    return "yellow" if summary.inexact else ""


def _long_table(conclusion: Conclusion) -> Table:
    table = terminal.make_table(HEADINGS, 2)
    for op, of_op in conclusion.ops.items():
        for name, summary in of_op.kernels.items():
            table.add_row(plain(op), plain(name), *summary.cells, style=_style(summary))
    return table


def _cell(summary: KernelSummary | None) -> Text:
    if summary is None:
        return Text()
    return Text.assemble(f"{format_ratio(summary.speedup):>6} ", (summary.error, _style(summary)))


def _wide_table(conclusion: Conclusion, width: int) -> Iterator[Table | str]:
    """Yield a table with a column for each kernel that fits, and a line for each of the others."""
    kernels = [name for name, _ in conclusion.kernels.most_common()]
    columns = kernels[: max((width - _OP_WIDTH) // _CELL_WIDTH, 1)]
    headings = "op", *(f" {terminal.shortened(plain(name), _CELL_WIDTH - 2)}" for name in columns)
    table = terminal.make_table(headings, len(headings))
    for op, of_op in conclusion.ops.items():
        table.add_row(plain(op), *(_cell(of_op.kernels.get(name)) for name in columns))
    yield table
    for name in kernels[len(columns) :]:
        cells = {op: x.kernels[name] for op, x in conclusion.ops.items() if name in x.kernels}
        texts = (" ".join([op, *_cell(summary).plain.split()]) for op, summary in cells.items())
        yield plain(f"{name}: {'; '.join(texts)}")


def _print_summary(console: Console, conclusion: Conclusion) -> None:
    if conclusion.kernels.total() <= _MOST_LINES:
        console.print(_long_table(conclusion))
        key = f"vs {PEER}: the geometric mean of the speed-ups on normal data."
    else:
        console.print(*_wide_table(conclusion, console.width), sep="\n")
        key = f"Each cell: the mean speed-up over {PEER} on normal data, then max ULP unless exact."
        if conclusion.count_ops("failed_checks"):
            key += " A ! marks a failed check."
    console.print(key, style="dim")
    console.print("", *conclusion.sentences(), sep="\n", style="bold")


def _print_failed_checks(console: Console, rows: Sequence[Row]) -> None:
    """Print one case for each kernel that fails the check, on normal data if there is one."""
    failing = (row for row in rows if row.verdict == "failed" and not row.problem)
    first_of_kernel: dict[str, Row] = {}
    for row in sorted(failing, key=lambda row: row.record.case.input != "normal"):
        first_of_kernel.setdefault(row.kernel, row)
    for kernel, row in first_of_kernel.items():
        assert row.record.check
        reason = plain(row.record.check.reason)
        console.print(f"FAILS THE CHECK {row.record.case.id}\n  {kernel}: {reason}", style="red")


def print_records(console: Console, records: Sequence[Record], *, table: bool = True) -> None:
    """Print every case if `table`, and then a summary, unless the table has only one case."""
    by_case = rows_by_case(records)
    rows = [row for of_case in by_case.values() for row in of_case]
    conclusion = Conclusion(rows)
    has_summary = bool(conclusion.ops) and (len(by_case) > 1 or not table)
    if table or not has_summary:
        terminal.print_table(console, by_case)
    terminal.print_notes(console, rows, unsupported=table or not has_summary)
    failed = [row for row in rows if row.problem]
    # A long list of failures goes before the summary, so that it cannot push that off the screen.
    if not has_summary or failed[_MOST_FAILURES:]:
        terminal.print_failures(console, failed)
    if has_summary:
        console.print()
        _print_summary(console, conclusion)
    _print_failed_checks(console, rows)
    if not has_summary:
        return
    terminal.print_failures(console, failed[:_MOST_FAILURES])
    if more := len(failed[_MOST_FAILURES:]):
        console.print(f"{more:,} more failed, and are listed above.", style="red")
    has_promise = any(row.record.promise for row in rows)
    if has_promise and not any(row.problem or row.verdict == "failed" for row in rows):
        console.print("Every promise was kept.")
