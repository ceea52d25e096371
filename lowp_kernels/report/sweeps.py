"""What a sweep found, in words for the terminal and the site."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.console import Console

from lowp_kernels.ops import OPS
from lowp_kernels.records.record import Record
from lowp_kernels.report import rows as words
from lowp_kernels.report.detail import DAMAGED, worst_lines
from lowp_kernels.report.rows import Row, format_ulp
from lowp_kernels.report.terminal import make_table, print_failures, print_notes, row_style

_BINS_SHOWN = 3


class Bin(NamedTuple):
    start: float
    name: str
    inputs: int
    max_ulp: float
    misrounded: int


@dataclass(frozen=True)
class Swept:
    worst: list[tuple[str, str]]
    axis: str
    """The operand whose binades the bins are, or `angle`."""
    bins: list[Bin]


def _bin_name(start: float, by_angle: bool) -> str:
    sign = "−" if math.copysign(1, start) < 0 else ""
    if not math.isfinite(start):
        return "NaN" if by_angle else f"{sign}∞ and NaN"
    if by_angle:
        return f"{start:g}° to {start + 1:g}°"
    exponent = math.frexp(start)[1]
    return f"{sign}2^{exponent - 1} to {sign}2^{exponent}" if start else f"{sign}0"


def _swept(record: Record) -> Swept:
    assert record.sweep
    facts, op = record.sweep, record.case.op
    names = facts.get("operands") or (OPS[op].operands if op in OPS else ("x", "y"))
    worst, by_angle = facts["worst"], facts["axis"] == "angle"
    inputs = ", ".join(f"{name} = {x}" for name, x in zip(names, worst["inputs"], strict=False))
    return Swept(
        worst_lines(record, worst, [("worst input", inputs)]),
        "angle" if by_angle else names[0],
        [
            Bin(float(start), _bin_name(float(start), by_angle), int(n), float(ulp), int(wrong))
            for start, n, ulp, wrong in facts["bins"]
        ],
    )


def swept(record: Record) -> Swept | None:
    """None if the record is not a sweep's, or if that part of it was damaged."""
    try:
        return _swept(record) if record.sweep else None
    except DAMAGED:
        return None


def _print_worst(console: Console, row: Row, found: Swept) -> None:
    where, exact, _, got = (text for _, text in found.worst)
    console.print(f"\n{row.kernel} on {words.describe_case(row.record.case)[0]}", style="bold")
    console.print(f"  at {where} the true value is {exact}")
    console.print(f"  got {got}")
    inexact = sorted((b for b in found.bins if b.misrounded), key=lambda b: -b.max_ulp)
    for one in inexact[:_BINS_SHOWN]:
        console.print(
            f"  {found.axis} {'from ' * (' to ' in one.name)}{one.name}: "
            f"max ULP {format_ulp(one.max_ulp)}, {one.misrounded:,} of {one.inputs:,} misrounded"
        )
    if len(inexact) > _BINS_SHOWN:
        unit = "degrees" if found.axis == "angle" else "binades"
        console.print(f"  {len(inexact)} {unit} have misrounded results", style="dim")


def print_sweeps(console: Console, records: Sequence[Record]) -> None:
    by_case = words.rows_by_case(records)
    every_row = [row for rows in by_case.values() for row in rows]
    for case, rows in by_case.items():
        table = make_table(("backend", "worst input", "max ULP", "misrounded", "special"), 2)
        for row in rows:
            cells = [row.record.status, "", "", ""]
            if (found := swept(row.record)) and (error := row.record.error):
                cells = [found.worst[0][1], *row.cells[-2:], f"{error.special_mismatches:,}"]
            table.add_row(row.kernel, *cells, style=row_style(row))
            for name, own in row.result_cells.items():
                table.add_row(f"  {name}", "", *own[-2:], "", style="dim")
        console.print(", on ".join(words.describe_case(case)[:2]), style="bold")
        console.print(table)
        for row in rows:
            if (found := swept(row.record)) and row.record.error and row.record.error.misrounded:
                _print_worst(console, row, found)
        console.print()
    print_notes(console, every_row)
    print_failures(console, every_row)
