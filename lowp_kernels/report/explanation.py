"""Print the output of `lowp explain`: a record's figures, worst element, histogram and map."""

import math
from collections.abc import Iterable, Iterator

from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.table import Column, Table

from lowp_kernels.accuracy.distribution import ROUNDED_BINS
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.report.detail import BIN_NAMES, Picture, explain
from lowp_kernels.report.rows import Row, statistics_cells
from lowp_kernels.support.names import format_number, plain

_SHADES = {"·": ROUNDED_BINS, "░": ROUNDED_BINS + 1, "▒": ROUNDED_BINS + 3, "▓": ROUNDED_BINS + 7}
"""The characters of the map, which shows where in the result the errors lie.

Each stands for the bins below its number. `ROUNDED_BINS` reach half a ULP, and each further bin
doubles that, so the limits are 1/2, 1, 4 and 64 ULPs.
"""


def _grid(rows: Iterable[tuple[str, ...]], *justified: JustifyMethod) -> Padding:
    table = Table.grid(*(Column(justify=x, overflow="fold") for x in justified), padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    return Padding.indent(table, 2)


def _print_picture(console: Console, picture: Picture) -> None:
    scale = 40 / math.log1p(max(picture.histogram))  # The longest bar is 40 characters.
    bars = [
        (name, f"{count:,}", "█" * math.ceil(scale * math.log1p(count)))
        for name, count in zip(BIN_NAMES, picture.histogram, strict=False)
        if count
    ]
    console.print("\nElements by error in ULPs, on a logarithmic scale", style="bold")
    console.print(_grid(bars, "right", "right", "left"))
    if picture.map:
        console.print(f"\n{picture.map_title}, with the worst of each cell", style="bold")
        for row in picture.map:
            shades = (next((s for s, end in _SHADES.items() if cell < end), "█") for cell in row)
            console.print("  " + "".join(shade * 2 for shade in shades), soft_wrap=True)
        key = [f"{shade} {BIN_NAMES[end - 1]}" for shade, end in _SHADES.items()]
        console.print(f"  {'   '.join(key)}   █ more", style="dim")


def _figure_lines(figures: Figures) -> Iterator[str]:
    if error := figures.error:
        yield (
            f"max ULP {format_number(error.max_ulp)}, "
            f"scaled ULP {format_number(error.scaled_ulp)}, "
            f"{error.misrounded:,} misrounded, {error.special_mismatches:,} special mismatches"
        )
    if error and error.has_statistics:
        rms, bias = statistics_cells(figures)
        yield f"RMS ULP {rms} ± {format_number(error.rms_ulp_se, 2)}, bias {bias}"


def print_explanation(console: Console, record: Record, commit: str | None = None) -> None:
    """Print all that is known of a record's error. Its snippet runs `commit`, if one is given."""
    row = Row(record, None)  # A table's row with no speed-up.
    console.print(f"{row.kernel} on {record.case.id}", style="bold", soft_wrap=True)
    if record.error:
        console.print(f"{row.figures['time']} a call, " + "\n".join(_figure_lines(record)))
    for name, figures in (record.results or {}).items():
        console.print(f"  {plain(name)}: " + "\n    ".join(_figure_lines(figures)))
    for remark in row.remarks:
        console.print(f"{remark[:1].upper()}{remark[1:]}.")
    if record.least:  # The lowest error figures, which are kept only if the bits vary.
        console.print("Its bits vary from call to call, and this is the worst call.")
    if row.problem or not record.error:
        console.print(row.problem or plain(f"{record.status}: {record.reason}"), style="red")
    if explanation := explain(record, commit or ""):
        console.print("\nWorst element", style="bold")
        console.print(_grid(explanation.worst, "left", "left"))
        _print_picture(console, explanation.picture)
        if explanation.snippet:
            console.print("\nTo reproduce it", style="bold")
            console.print(explanation.snippet, soft_wrap=True)
    console.print()
