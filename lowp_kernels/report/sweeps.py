"""Describe a sweep's record: its worst input, and its error in each range of inputs."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rich.console import Console

from lowp_kernels.ops import OPS
from lowp_kernels.records.record import Record
from lowp_kernels.report import rows as words
from lowp_kernels.report.detail import DAMAGED, Lines, worst_lines
from lowp_kernels.report.rows import Row
from lowp_kernels.report.terminal import make_table, print_failures, print_notes, row_style
from lowp_kernels.support.names import format_number, plain

_BINS_SHOWN = 3  # The terminal names this many of a kernel's worst ranges.


class Bin(NamedTuple):
    """The error on one range of inputs: a binade, or one degree of atan2's result."""

    start: float
    name: str
    inputs: int
    max_ulp: float
    misrounded: int


@dataclass(frozen=True)
class SweepDetail:
    """The worst input, and the bins. Their `axis` is an operand's name, or `angle`."""

    worst: Lines
    axis: str
    bins: list[Bin]


def _bin_name(start: float, by_angle: bool) -> str:
    sign = "−" if math.copysign(1, start) < 0 else ""
    if not math.isfinite(start):
        return "NaN" if by_angle else f"{sign}∞ and NaN"
    if by_angle:
        return f"{start:g}° to {start + 1:g}°"
    exponent = math.frexp(start)[1]
    return f"{sign}2^{exponent - 1} to {sign}2^{exponent}" if start else f"{sign}0"


def describe_sweep(record: Record) -> SweepDetail | None:
    """Read a sweep's record. Returns None for any other record, or a damaged one."""
    if not (stored := record.sweep):
        return None
    with suppress(*DAMAGED):
        op = OPS.get(record.case.op)  # Not every stored record names its operands.
        names = stored.get("operands") or (op.operands if op else ("x", "y"))
        pairs = zip(names, stored["worst"]["inputs"], strict=False)
        inputs = ", ".join(f"{name} = {value}" for name, value in pairs)
        worst = worst_lines(record, stored["worst"], [("worst input", inputs)])
        by_angle = stored["axis"] == "angle"
        bins = [
            Bin(float(start), _bin_name(float(start), by_angle), int(n), float(ulp), int(wrong))
            for start, n, ulp, wrong in stored["bins"]
        ]
        return SweepDetail(worst, "angle" if by_angle else names[0], bins)
    return None


def _print_worst(console: Console, row: Row, sweep: SweepDetail) -> None:
    # `worst_lines` gives four lines, of which the third is the correctly rounded result.
    inputs, exact, _, got = (text for _, text in sweep.worst)
    console.print(f"\n{row.kernel} on {words.describe_case(row.record.case)[0]}", style="bold")
    console.print(f"  at {inputs} the true value is {exact}\n  got {got}")
    inexact = sorted((x for x in sweep.bins if x.misrounded), key=lambda x: -x.max_ulp)
    for _, name, count, ulp, misrounded in inexact[:_BINS_SHOWN]:
        place = f"{sweep.axis} from {name}" if " to " in name else f"{sweep.axis} {name}"
        errors = f"max ULP {format_number(ulp)}, {misrounded:,} of {count:,} misrounded"
        console.print(f"  {place}: {errors}")
    if len(inexact) > _BINS_SHOWN:
        unit = "degrees" if sweep.axis == "angle" else "binades"
        console.print(f"  {len(inexact)} {unit} have misrounded results", style="dim")


def print_sweeps(console: Console, records: Sequence[Record]) -> None:
    """Print a table of the kernels for each sweep, and where each one misrounds."""
    by_case = words.rows_by_case(records)
    for case, rows in by_case.items():
        table = make_table(("backend", "worst input", "max ULP", "misrounded", "special"), 2)
        inexact = []
        for row in rows:
            cells = [row.record.status, "", "", ""]
            sweep, error = describe_sweep(row.record), row.record.error
            if sweep and error:
                worst_input, figures = sweep.worst[0][1], words.error_figures(error).values()
                cells = [worst_input, *figures, f"{error.special_mismatches:,}"]
                if error.misrounded:
                    inexact.append((row, sweep))
            table.add_row(row.kernel, *cells, style=row_style(row))
            for name, result in (row.record.results or {}).items():
                figures = words.error_figures(result.error).values()
                table.add_row(f"  {plain(name)}", "", *figures, "", style="dim")
        console.print(", on ".join(words.describe_case(case)[:2]), style="bold")
        console.print(table)
        for row, sweep in inexact:
            _print_worst(console, row, sweep)
        console.print()
    every_row = [row for rows in by_case.values() for row in rows]
    print_notes(console, every_row)
    print_failures(console, every_row)
