"""The one screen that a comparison of several cases ends with."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowp_kernels.records.record import Record
from lowp_kernels.report import terminal
from lowp_kernels.report.conclusion import Conclusion, KernelSummary
from lowp_kernels.report.rows import Row, rows_by_case
from lowp_kernels.report.run_table import failed_checks
from lowp_kernels.support.names import format_ratio, plain, some_of

_MOST_LINES = 20
"""With more pairs of op and kernel than this, the table has a column for each kernel instead."""
_MOST_FAILURES = 4  # How many failures fit under the summary on one screen.
_GAP = 2  # Between two columns.
_CELL_WIDTH = 15


def _style(summary: KernelSummary) -> str:
    if summary.has_failed or summary.failed_checks:
        return "bold red"
    return "yellow" if summary.inexact else ""


def _long_table(conclusion: Conclusion) -> Table:
    table = terminal.make_table(["op", "backend", *conclusion.headings.values()], 2)
    for op, kernel, summary, cells in conclusion.lines():
        table.add_row(plain(op), plain(kernel), *cells, style=_style(summary))
    return table


def _cell(summary: KernelSummary | None, baselines: Sequence[str]) -> Text:
    if summary is None:
        return Text()
    speedup = format_ratio(summary.speedup) if summary.baseline in baselines else ""
    return Text.assemble(f"{speedup:>6} " if baselines else " ", (summary.error, _style(summary)))


def _wide_table(conclusion: Conclusion, width: int) -> Iterator[Table | str]:
    """Yield a table with a column for each kernel that fits, and a line for each of the others."""
    kernels = [name for name, _ in conclusion.kernels.most_common()]
    cell = partial(_cell, baselines=conclusion.baselines)

    def width_of(kernel: str) -> int:
        cells = (cell(of_op.kernels.get(kernel)) for of_op in conclusion.ops.values())
        return max(_CELL_WIDTH, *(len(text) + _GAP for text in cells))

    ends = accumulate(map(width_of, kernels), initial=max(map(len, conclusion.ops)))
    columns = kernels[: max(sum(end <= width for end in ends) - 1, 1)]
    headings = "op", *(f" {terminal.shortened(plain(name), _CELL_WIDTH - 2)}" for name in columns)
    table = terminal.make_table(headings, len(headings))
    for op, of_op in conclusion.ops.items():
        table.add_row(plain(op), *(cell(of_op.kernels.get(name)) for name in columns))
    yield table
    for name in kernels[len(columns) :]:
        cells = {op: x.kernels[name] for op, x in conclusion.ops.items() if name in x.kernels}
        texts = (" ".join([op, *cell(summary).plain.split()]) for op, summary in cells.items())
        yield plain(f"{name}: {'; '.join(texts)}")


def _wide_key(conclusion: Conclusion) -> Iterator[str]:
    """Yield the sentences that explain the cells of the wide table."""
    if conclusion.baselines:
        usual, *others = conclusion.baselines
        yield f"Each cell: the mean speed-up over {plain(usual)}, then max ULP unless exact."
        for other in others:
            lines = [(op, name) for op, name, x, _ in conclusion.lines() if x.baseline == other]
            ops, kernels = ([*dict.fromkeys(line[n] for line in lines)] for n in (0, 1))
            if lines:
                yield plain(f"It is over {other} for {some_of(kernels)} on {some_of(ops)}.")
    else:
        yield "Each cell: max ULP unless exact."
    if conclusion.count_ops("failed_checks"):
        yield "A ! marks a failed check."


def _print_summary(console: Console, conclusion: Conclusion) -> None:
    if conclusion.kernels.total() <= _MOST_LINES:
        console.print(_long_table(conclusion))
        key = conclusion.speed_note
    else:
        console.print(*_wide_table(conclusion, console.width), sep="\n")
        key = " ".join(_wide_key(conclusion))
    if key:
        console.print(key, style="dim")
    console.print("", *conclusion.sentences(), sep="\n", style="bold")


def _print_failed_checks(console: Console, rows: Sequence[Row]) -> None:
    for row in failed_checks(rows):
        assert row.record.check
        reason = f"{row.kernel}: {plain(row.record.check.reason)}"
        console.print(f"FAILS THE CHECK {row.record.case.id}\n  {reason}", style="red")


def print_records(
    console: Console, records: Sequence[Record], *, table: bool = True, baseline: str | None = None
) -> None:
    """Print every case if `table`, and then a summary, unless the table has only one case."""
    by_case = rows_by_case(records, baseline)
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
