"""Where a record's error is, in the terminal."""

import math
from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from lowp_kernels.accuracy.distribution import ROUNDED_BINS
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.report.detail import BIN_NAMES, Picture, explain
from lowp_kernels.report.rows import Row, format_ulp, statistics_cells
from lowp_kernels.support.names import plain

_SHADES = {"·": ROUNDED_BINS, "░": ROUNDED_BINS + 1, "▒": ROUNDED_BINS + 3, "▓": ROUNDED_BINS + 7}
"""Each stands for the bins below its number."""


def _grid(rows: list[tuple[str, ...]], *, numbers: bool = False) -> Padding:
    table = Table.grid(padding=(0, 2))
    for column in range(len(rows[0])):
        table.add_column(justify="right" if numbers and column < 2 else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return Padding(table, (0, 0, 0, 2), expand=False)


def _histogram(counts: list[int]) -> Padding:
    scale = 40 / math.log1p(max(counts))
    used = [index for index, count in enumerate(counts) if count]
    rows: list[tuple[str, ...]] = [
        (BIN_NAMES[i], f"{counts[i]:,}", "█" * math.ceil(scale * math.log1p(counts[i])))
        for i in used
    ]
    return _grid(rows, numbers=True)


def _print_map(console: Console, found: Picture) -> None:
    console.print(f"\n{found.map_title}, with the worst of each cell", style="bold")
    for row in found.map or ():
        shades = (next((s for s, limit in _SHADES.items() if cell < limit), "█") for cell in row)
        console.print("  " + "".join(shade * 2 for shade in shades), soft_wrap=True)
    key = [f"{shade} {BIN_NAMES[limit - 1]}" for shade, limit in _SHADES.items()]
    console.print(f"  {'   '.join(key)}   █ more", style="dim")


def _figures(own: Figures) -> Iterator[str]:
    if error := own.error:
        yield (
            f"max ULP {format_ulp(error.max_ulp)}, scaled ULP {format_ulp(error.scaled_ulp)}, "
            f"{error.misrounded:,} misrounded, {error.special_mismatches:,} special mismatches"
        )
    if x := own.statistics:
        rms, bias = statistics_cells(own)
        yield f"RMS ULP {rms} ± {x.rms_ulp_se:.2g}, bias {bias}"


def print_explanation(console: Console, record: Record) -> None:
    row, error = Row(record, None), record.error
    console.print(f"{row.kernel} on {record.case.id}", style="bold", soft_wrap=True)
    if error:
        console.print(f"{row.cells[0]} a call, " + "\n".join(_figures(record)))
    for name, own in (record.results or {}).items():
        console.print(f"  {plain(name)}: " + "\n    ".join(_figures(own)))
    for remark in row.remarks:
        console.print(f"{remark[:1].upper()}{remark[1:]}.")
    if record.least:
        console.print("Its bits vary from call to call, and this is the worst call.")
    if row.problem or not error:
        console.print(row.problem or plain(f"{record.status}: {record.reason}"), style="red")
    if found := explain(record):
        console.print("\nWorst element", style="bold")
        console.print(_grid(list(found.worst)))
        console.print("\nElements by error in ULPs, on a logarithmic scale", style="bold")
        console.print(_histogram(found.picture.histogram))
        if found.picture.map:
            _print_map(console, found.picture)
        console.print("\nTo reproduce it", style="bold")
        console.print(found.snippet, soft_wrap=True)
    console.print()
