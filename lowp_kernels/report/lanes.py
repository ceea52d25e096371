"""Lay out the picture that a history opens with: a *lane* for each op or test, along the commits.

A lane has a few of its cases' times and errors as lines, and a mark at each commit that changed any
of them. Places are in per cent of the lane's width and height. templates/lanes.html draws it.
"""

import math
from dataclasses import dataclass

import numpy as np

from lowp_kernels.numbers.formats import Array
from lowp_kernels.regression.timeline import Series
from lowp_kernels.report.overview import Overview

MOST_LANES = 12
MOST_LINES = 6
"""In one lane. Those that changed last are the ones drawn, as are the lanes."""
_MOST_VERTICES = 150  # In one line, which is then about as fine as a screen shows it.
_LEAST_RANGE = math.log(2)  # A lane's height is at least this factor, so that noise looks small.


@dataclass(frozen=True)
class Mark:
    """The steps of one effect, `worse` or `better`, that an op took at one point."""

    effect: str
    at: int
    changed: list[Series]


@dataclass(frozen=True)
class Lane:
    op: str
    lines: list[tuple[str, str]]
    """Each line's kernel, and its vertices as SVG writes them."""
    error_lines: list[tuple[str, str]]
    """The lines of max ULP, laid out as `lines` are, for the cases whose error has changed."""
    marks: list[Mark]

    def count(self, effect: str) -> int:
        return sum(mark.effect == effect for mark in self.marks)


def place_of(at: float, count: int) -> float:
    """Place one of `count` points, with room for a mark at each end."""
    return round(2 + 96 * float(at) / max(count - 1, 1), 2)


def _last_change(series: Series) -> int:
    return max((int(step.after) for step in series.steps), default=-1)


def _curve(values: Array) -> tuple[Array, Array]:
    """Give a line's points, and the logarithms of their values about the middle of their range."""
    at = np.flatnonzero(_can_be_drawn(values))
    at = at[np.linspace(0, at.size - 1, min(at.size, _MOST_VERTICES)).round().astype(int)]
    logs = np.log(values[at])
    return at, logs - (logs.min() + logs.max()) / 2


def _can_be_drawn(values: Array) -> Array:
    return np.isfinite(values) & (values > 0)


def _lines(all_series: list[Series], figure: str, count: int) -> list[tuple[str, str]]:
    """Draw one figure of the series that changed last, all to the same scale."""
    known = [x for x in all_series if np.count_nonzero(_can_be_drawn(getattr(x, figure))) > 1]
    drawn = sorted(known, key=_last_change, reverse=True)[:MOST_LINES]
    curves = [_curve(getattr(series, figure)) for series in drawn]
    span = max([_LEAST_RANGE, *(2 * logs.max() for _, logs in curves)])
    lines = []
    for series, (points, logs) in zip(drawn, curves, strict=True):
        pairs = zip(points, 50 - 90 * logs / span, strict=True)
        vertices = " ".join(f"{place_of(at, count)},{height:.0f}" for at, height in pairs)
        lines.append((series.latest.kernel, vertices))
    return lines


def _lane(op: str, all_series: list[Series], count: int) -> Lane:
    with_errors = [x for x in all_series if any(step.topic == "error" for step in x.steps)]
    lines = _lines(all_series, "seconds", count), _lines(with_errors, "max_ulp", count)
    changed: dict[tuple[str, int], list[Series]] = {}
    for series in all_series:
        for key in {(x.effect, int(x.after)) for x in series.steps if x.effect != "note"}:
            changed.setdefault(key, []).append(series)
    return Lane(op, *lines, [Mark(*key, changed[key]) for key in sorted(changed)])


def lanes(view: Overview) -> list[Lane]:
    """Make the lanes of the ops that changed last."""
    by_op = {op: [cell.series for cell in cells] for op, cells in view.by_op.items()}
    ops = sorted(by_op, key=lambda op: max(map(_last_change, by_op[op])), reverse=True)
    made = (_lane(op, by_op[op], len(view.timeline.points)) for op in ops[:MOST_LANES])
    return [lane for lane in made if lane.lines or lane.marks]
