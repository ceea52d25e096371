"""The table of cases and the list of backends, for a terminal of 100 columns."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.backends import BackendInfo
from lowp_kernels.report.rows import Row, describe_case
from lowp_kernels.report.run_table import Line, RunTable, notes_on, tables_of
from lowp_kernels.support.names import plain

_GAP = "  "


def make_table(headings: Sequence[str], text_columns: int) -> Table:
    """Make an empty table, whose first columns hold text and whose others hold figures."""
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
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


def _cells(table: RunTable, line: Line) -> list[str]:
    name = f"  {line.name}" if line.row else f"    {line.name}"
    return [shortened(name, 20), *table.cells(line)]


def _widths(lines: Iterable[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*lines, strict=True)]


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> str:
    """Put the first cell to the left of its column, and the figures to the right of theirs."""
    pads = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
    figures = (pad + cell for pad, cell in zip(pads[1:], cells[1:], strict=True))
    return _GAP.join([cells[0] + pads[0], *figures]).rstrip()


def _print_cases(console: Console, table: RunTable) -> None:
    """Print each case as a title, which may span all columns, with its kernels' lines under it."""
    body = [_cells(table, line) for lines in table.blocks.values() for line in lines]
    head = [["case", *table.headings.values()]]
    widths = _widths([*head, *body])
    if sum(widths) + len(_GAP) * (len(widths) - 1) > console.width:
        # Each heading's last word goes on a second line, which makes the columns narrower.
        parts = [heading.rpartition(" ") for heading in head[0]]
        head = [[first for first, _, _ in parts], [last for _, _, last in parts]]
        widths = _widths([*head, *body])
    for headings in head:
        console.print(_aligned(headings, widths), style="bold", soft_wrap=True)
    console.print("─" * min(sum(widths) + len(_GAP) * (len(widths) - 1), console.width))
    for case, lines in table.blocks.items():
        console.print(", ".join(filter(None, describe_case(case))), style="bold")
        for line in lines:
            style = row_style(line.row) if line.row else "dim"
            console.print(_aligned(_cells(table, line), widths), style=style, soft_wrap=True)


def print_table(console: Console, by_case: Mapping[Label, Sequence[Row]]) -> None:
    """Print a block for each case, with a line for each kernel."""
    for number, table in enumerate(tables_of(by_case)):
        if number:
            console.print()
        _print_cases(console, table)


def print_notes(console: Console, rows: Sequence[Row], *, unsupported: bool = True) -> None:
    for note in notes_on(rows, unsupported=unsupported):
        console.print(note, style="dim")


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
