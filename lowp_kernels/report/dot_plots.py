"""Lay out the summary's *dot plots*: a row for each op, with dots on one logarithmic axis.

They are plain HTML, which templates/dot_plots.html writes, so the first view waits for no script.
A `place` is a distance along the axis, in per cent of its length.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from lowp_kernels.report.figures import Brief, error_in_brief
from lowp_kernels.report.overview import Overview
from lowp_kernels.report.rows import Row
from lowp_kernels.support.names import format_number, format_ratio, format_seconds

_LABEL_WIDTH = 0.17  # The share of the axis that a tick's label takes on a phone.
_MARGIN = 0.04  # The share of the axis that is left free at each end.
_SWEEP_TICKS = {0.5: "≤ ½", 1: "1", 2: "2", 4: "4", 8: "8", 16: "≥ 16"}


@dataclass(frozen=True)
class Dot:
    kernel: str
    value: float
    figure: str
    """The value, as text."""
    error: Brief
    case: str = ""
    """The name of its case, if it stands for only one."""


@dataclass(frozen=True)
class DotRow:
    op: str
    dots: list[Dot]
    baselines: Sequence[str] = ()
    """The kernels that its speed-ups are over."""
    fastest: Dot | None = None


@dataclass(frozen=True)
class DotPlot:
    rows: list[DotRow]
    low: float
    high: float
    ticks: dict[float, str]

    def place(self, value: float) -> float:
        """Place a value on the axis. One that is beyond an end goes to that end."""
        clipped = min(max(value, self.low), self.high)
        share = math.log(clipped / self.low) / math.log(self.high / self.low)
        return round(100 * (_MARGIN + share * (1 - 2 * _MARGIN)), 2)

    @property
    def kernels(self) -> set[str]:
        return {dot.kernel for row in self.rows for dot in row.dots}

    @property
    def has_unknown_errors(self) -> bool:
        return any(dot.error.text == "unknown" for row in self.rows for dot in row.dots)

    @property
    def baselines(self) -> list[str]:
        """The kernels that speed-ups are over, that of the first row first."""
        return list(dict.fromkeys(name for row in self.rows for name in row.baselines))


def _round_values(low: float, high: float) -> list[float]:
    """Choose the ticks between two values: as many round ones as there is room for."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    choices = [[n * 10.0**power for power in powers for n in ns] for ns in ((1, 2, 5), (1, 3))]
    choices += [[10.0**x for x in powers if x % step == 0] for step in range(1, len(powers) + 1)]
    least_ratio = (high / low) ** _LABEL_WIDTH
    roomy = (ticks for ticks in choices if all(b / a >= least_ratio for a, b in pairwise(ticks)))
    return [value for value in next(roomy) if low <= value <= high]


def _plot(rows: list[DotRow], word: Callable[[float], str], *also: float) -> DotPlot | None:
    """Make a plot whose axis spans its dots, the values in `also`, and at least a factor of 5."""
    if not rows:
        return None
    values = [*also, *(dot.value for row in rows for dot in row.dots)]
    widening = max(math.sqrt(5 * min(values) / max(values)), 1)
    low, high = min(values) / widening, max(values) * widening
    # A round number needs no zeros after its point.
    ticks = {
        x: re.sub(r"\.0+\b|(\.\d*[1-9])0+\b", r"\1", word(x)) for x in _round_values(low, high)
    }
    return DotPlot(rows, low, high, ticks)


def _speedup_row(view: Overview, op: str) -> DotRow | None:
    """Make an op's row, unless it has no two kernels that ran the same case."""
    conclusion = view.conclusion.ops[op]
    if not (ranking := conclusion.overall):
        return None
    speedups = {name: summary.speedup for name, summary in conclusion.kernels.items()}
    baselines = conclusion.baselines
    if not (baselines and speedups[ranking.fastest]):  # With no baseline, the slowest stands in.
        baselines = ranking.order[-1:]
        speedups = {name: ranking.lead(name, baselines[0]) for name in ranking.order}
    dots = {
        name: Dot(name, speedup, format_ratio(speedup), error_in_brief(view.rows_of(op, name)))
        for name, speedup in speedups.items()
        if speedup
    }
    if len(dots) < 2:
        return None
    fastest_first = sorted(dots.values(), key=lambda dot: -dot.value)
    return DotRow(op, fastest_first, baselines, dots[ranking.fastest])


def speedup_plot(view: Overview) -> DotPlot | None:
    """Plot each kernel's mean speed-up on each op."""
    rows = (_speedup_row(view, op) for op in view.conclusion.ops)
    return _plot([row for row in rows if row], format_ratio, 1)


def _case_dot(view: Overview, row: Row, value: float, figure: str) -> Dot:
    name = view.names[row.record.case]
    case = f"{name.what} {name.size}".strip()
    return Dot(row.record.kernel, value, figure, error_in_brief([row]), case)


def time_plot(view: Overview, speedups: DotPlot | None) -> DotPlot | None:
    """Plot the time of each case, for the ops and the tests that have no speed-up to show."""
    compared = {row.op for row in speedups.rows} if speedups else set()
    rows = []
    for op in (op for op in view.by_op if op not in compared):
        timed = ((row, row.record.seconds) for row in view.rows_of(op))
        if dots := [
            _case_dot(view, row, time, format_seconds(time)) for row, time in timed if time
        ]:
            rows.append(DotRow(op, dots))
    return _plot(rows, format_seconds)


def sweep_plot(view: Overview) -> DotPlot | None:
    """Plot the max ULP of each sweep."""
    rows = []
    for op in view.by_op:
        swept = ((row, row.record.error) for row in view.rows_of(op) if row.record.case.is_sweep)
        ulps = [(row, error.max_ulp) for row, error in swept if error and error.max_ulp >= 0]
        if ulps:
            rows.append(DotRow(op, [_case_dot(view, row, x, format_number(x)) for row, x in ulps]))
    return DotPlot(rows, min(_SWEEP_TICKS), max(_SWEEP_TICKS), _SWEEP_TICKS) if rows else None
