"""One machine's results along one axis of commits, with their steps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lowp_kernels.formats import Array
from lowp_kernels.history import steps
from lowp_kernels.history.settings import Settings
from lowp_kernels.history.table import Point, Results
from lowp_kernels.measure.record import Record


@dataclass
class Series:
    """One kernel on one case. Its arrays are as long as the axis, with NaN where unmeasured."""

    latest: Record
    latest_at: int
    seconds: Array
    max_ulp: Array
    misrounded: Array
    steps: list[steps.Step]


@dataclass
class Timeline:
    machine: tuple[str, ...]
    environment: str
    points: list[Point]
    series: list[Series]


def _timeline(results: Results, numbers: list[int], settings: Settings) -> Timeline:
    points = [results.points[number] for number in numbers]
    place = np.full(len(results.points), -1)
    place[numbers] = np.arange(len(numbers))
    rows = results.rows.assign(at=place[results.rows["point"].to_numpy(int)])
    rows = rows[rows["at"] >= 0].sort_values("at", kind="stable", ignore_index=True)
    columns = {str(name): rows[name].to_numpy() for name in rows}
    place_of = {id(point): at for at, point in enumerate(points)}
    timeline = Timeline(points[0].machine, points[0].environment, points, [])
    scatters, controls = [], []
    for key, chosen in rows.groupby(["case", "kernel"], sort=False).indices.items():
        assert isinstance(key, tuple)
        own = {name: column[chosen] for name, column in columns.items()}
        lines = np.full((4, len(points)), np.nan)
        lines[:, own["at"]] = own["seconds"], own["max_ulp"], own["misrounded"], own["control"]
        seconds, max_ulp, misrounded, control = lines
        point, record = results.latest[timeline.machine, timeline.environment, *key]
        found = [*steps.status_steps(own["at"], own["status"]), *steps.error_steps(own["at"], own)]
        at = place_of.get(id(point), -1)
        timeline.series.append(Series(record, at, seconds, max_ulp, misrounded, found))
        ranges = own["scatter"][own["scatter"] >= 0]
        # Half the quartile range of one run's samples: no time is known better than that.
        scatters.append(float(np.median(ranges)) / 2 if ranges.size else 0.0)
        controls.append(control)
    typical = steps.typical_noise([series.seconds for series in timeline.series])
    for series, scatter, control in zip(timeline.series, scatters, controls, strict=True):
        least, noise = settings.least_slowdown(series.latest), max(typical, scatter)
        series.steps += steps.time_steps(series.seconds, control, least, noise, len(scatters))
    return timeline


def timelines(results: Results, settings: Settings) -> Iterator[Timeline]:
    """The one with the newest result first. Times from different machines never share one."""
    groups: dict[tuple[tuple[str, ...], str], list[int]] = {}
    used = set(results.rows["point"].unique())
    for number, point in sorted(enumerate(results.points), key=lambda item: item[1].order):
        if point.is_on_branch and number in used:
            groups.setdefault((point.machine, point.environment), []).append(number)
    for numbers in sorted(groups.values(), key=lambda n: results.points[n[-1]].order, reverse=True):
        yield _timeline(results, numbers, settings)
