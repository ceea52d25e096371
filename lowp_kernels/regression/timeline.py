"""Lays results out along the commits of each machine, with their steps, for the site to show.

A *point* is a commit or a file of results, and an *axis* is one machine's points in order. A name
with `at` is a place on an axis, and `numbers` are its points' indices in `Results.points`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Record
from lowp_kernels.records.results import Results
from lowp_kernels.records.store import Point
from lowp_kernels.regression import steps
from lowp_kernels.regression.settings import MEMORY, Settings
from lowp_kernels.support.parallel import Mapper


@dataclass
class Series:
    """One kernel on one case. Its arrays are as long as the axis, with NaN where unmeasured."""

    latest: Record
    latest_at: int
    seconds: Array
    max_ulp: Array
    misrounded: Array
    peak_bytes: Array
    control: Array
    """The logarithm of a fixed loop's time, which shows how fast the machine was."""
    scatter: float
    """Half the quartile range of one run's log times: no time is known better than that."""
    steps: list[steps.Step]
    measured_at: Array
    """The places on the axis that have its record."""
    around_steps: dict[int, Record] = field(default_factory=dict)
    """Its whole records on both sides of each step."""


@dataclass
class Timeline:
    """All series of one machine and environment. `points` is their axis."""

    machine: tuple[str, ...]
    environment: str
    points: list[Point]
    series: list[Series]


def _series(columns: dict[str, Array], latest: Record, length: int, settings: Settings) -> Series:
    """Spread one kernel and case over the axis, and find its steps in status, error and memory.

    `columns` holds its rows of `Results.rows`, and `settings` say which changes count, as in the
    gate. Steps in time come later, as they need all series' noise.
    """
    at = columns["at"]
    names = "seconds", "max_ulp", "misrounded", "peak_bytes", "control"
    lines = np.full((len(names), length), np.nan)
    lines[:, at] = [columns[name] for name in names]
    ranges = columns["scatter"][columns["scatter"] >= 0]  # An untimed record has NaN.
    scatter = float(np.median(ranges)) / 2 if ranges.size else 0.0
    peaks = columns["peak_bytes"], columns["least_peak_bytes"]
    changes = [
        *steps.status_steps(at, columns["status"]),
        *steps.error_steps(at, columns, settings.error),
        *steps.memory_steps(at, *peaks, settings.least_threshold(latest, MEMORY)),
    ]
    seconds, max_ulp, misrounded, peak_bytes, control = lines
    figures = seconds, max_ulp, misrounded, peak_bytes, control
    return Series(latest, int(at[-1]), *figures, scatter, changes, at)


def _all_series(
    results: Results, rows: pd.DataFrame, numbers: list[int], settings: Settings
) -> list[Series]:
    """Make a series for each kernel and case at the points with these numbers, latest first."""
    place = np.full(len(results.points), -1)
    place[numbers] = np.arange(len(numbers))
    rows = rows.assign(at=place[rows["point"].to_numpy(int)])
    rows = rows[rows["at"] >= 0].sort_values("at", kind="stable", ignore_index=True)
    columns = {str(name): rows[name].to_numpy() for name in rows}
    all_series = []
    # `results.records` caches one point, so going by each series' latest row reads a file once.
    for chosen in sorted(rows.groupby(["case", "kernel"]).indices.values(), key=lambda c: c[-1]):
        part = {name: column[chosen] for name, column in columns.items()}
        if latest := results.records(part["point"][-1]).get((part["case"][0], part["kernel"][0])):
            all_series.append(_series(part, latest, len(numbers), settings))
    return sorted(all_series, key=lambda series: -series.latest_at)


def _add_time_steps(all_series: list[Series], settings: Settings, mapper: Mapper) -> None:
    typical = steps.typical_noise([series.seconds for series in all_series])

    def detect(series: Series) -> list[steps.Step]:
        least, noise = settings.least_slowdown(series.latest), max(typical, series.scatter)
        return steps.time_steps(series.seconds, series.control, least, noise, len(all_series))

    for series, detected in zip(all_series, mapper(detect, all_series), strict=True):
        series.steps += detected


def _add_records_around_steps(
    all_series: list[Series], results: Results, numbers: list[int], mapper: Mapper
) -> None:
    wanted: dict[int, list[Series]] = {}
    for series in all_series:
        for at in {int(at) for step in series.steps for at in (step.before, step.after)}:
            wanted.setdefault(at, []).append(series)

    def read(at: int) -> list[Record | None]:
        records = results.records(numbers[at])
        return [records.get((x.latest.case.id, x.latest.kernel)) for x in wanted[at]]

    for at, records in zip(wanted, mapper(read, list(wanted)), strict=True):
        for series, record in zip(wanted[at], records, strict=True):
            if record:
                series.around_steps[at] = record


def timelines(results: Results, settings: Settings, mapper: Mapper = map) -> Iterator[Timeline]:
    """Yield a timeline for each machine and environment, that with the newest result first."""
    groups: dict[tuple[tuple[str, ...], str], list[int]] = {}
    for number, point in sorted(enumerate(results.points), key=lambda item: item[1].order):
        if point.is_on_branch:
            groups.setdefault((point.machine, point.environment), []).append(number)
    rows = results.rows()
    used = set(rows["point"].unique())
    axes = filter(None, ([n for n in numbers if n in used] for numbers in groups.values()))
    for numbers in sorted(axes, key=lambda n: results.points[n[-1]].order, reverse=True):
        points = [results.points[n] for n in numbers]
        all_series = _all_series(results, rows, numbers, settings)
        if len(points) > 1:
            _add_time_steps(all_series, settings, mapper)
            _add_records_around_steps(all_series, results, numbers, mapper)
        yield Timeline(points[0].machine, points[0].environment, points, all_series)
