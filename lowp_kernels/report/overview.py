"""Work out what the site shows for one machine: its latest results, and what changed when.

A timeline has *points*, which are commits or files of results, and a *series* for each kernel and
case. Variables named `at`, `before` or `after` are indices of points. A point's `rank` is
its commit's place on the branch, where commits that were not measured count too.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import le

from lowp_kernels.cases.label import Label
from lowp_kernels.records.record import Record
from lowp_kernels.records.store import Point
from lowp_kernels.regression.steps import Step
from lowp_kernels.regression.timeline import Series, Timeline
from lowp_kernels.report.case_names import name_case
from lowp_kernels.report.conclusion import Conclusion
from lowp_kernels.report.ranking import is_ahead
from lowp_kernels.report.rows import Row, row_among, unavailable
from lowp_kernels.support.names import plain, short_paths


def distinct(names: Iterable[str]) -> list[str]:
    """Add its place in the list to each name that repeats an earlier one."""
    taken: dict[str, None] = {}
    for name in names:
        taken[f"{name} ({len(taken) + 1})" if name in taken else name] = None
    return list(taken)


def point_date(point: Point) -> str:
    """Give the date, or "" if there is none or it is absurd: 2^37 seconds is past the year 6000."""
    date = 0 if point.is_release else point.commit.date
    return f"{datetime.fromtimestamp(date, UTC):%Y-%m-%d}" if 0 < date < 2**37 else ""


def machine_name(timeline: Timeline) -> str:
    # The third part is the architecture. A later part may name the tool that took the times.
    name, cpu, _, cores, *rest = timeline.machine
    timer = [part.removeprefix("timer ") for part in rest if part.startswith("timer ")]
    parts = name, cpu, cores and f"{cores} cores", timeline.environment, *timer
    return plain(", ".join(filter(None, parts))) or "an unnamed machine"


@dataclass(frozen=True)
class Cell:
    """One kernel on one case: its history, its latest result, and how that ranks on the case."""

    series: Series
    row: Row
    is_best: bool
    """Whether it is exact, with no exact rival clearly faster. If the case has no exact kernel,
    whether no other beats it on time, max ULP and misrounded count. With no rival it is false."""


def commonest_first(cells: Iterable[Cell]) -> list[str]:
    """List the cells' kernels, so that the commonest get the clearest colours."""
    return [kernel for kernel, _ in Counter(x.row.record.kernel for x in cells).most_common()]


def _costs(record: Record) -> tuple[float, ...] | None:
    """Give the time, max ULP and misrounded count, unless it failed or lacks the first two."""
    if record.seconds and record.error and record.error.max_ulp >= 0 and not record.failed:
        return record.seconds, record.error.max_ulp, max(0, record.error.misrounded)
    return None


def _cells(group: Sequence[Series], points: Sequence[Point]) -> Iterator[Cell]:
    """Rank the kernels of one case by their latest results."""
    # A speed-up is only ever between two times from one run.
    runs = {x.latest_at: [y.latest for y in group if y.latest_at == x.latest_at] for x in group}
    rows = [row_among(x.latest, runs[x.latest_at], points[x.latest_at].baseline) for x in group]
    all_costs = [costs for row in rows if (costs := _costs(row.record))]
    exact = [row.record for row in rows if row.is_exact and _costs(row.record)]
    for series, row in zip(group, rows, strict=True):
        is_best = False
        if costs := _costs(row.record):
            is_on_front = not any(x != costs and all(map(le, x, costs)) for x in all_costs)
            is_beaten = any(is_ahead([(rival, row.record)]) for rival in exact)
            is_best = row.is_exact and not is_beaten if exact else is_on_front
        yield Cell(series, row, is_best and len(all_costs) > 1)


@dataclass
class Change:
    """All the regressions, or all the improvements, that were first seen at one point."""

    point: Point
    after: int
    earliest: int
    """The earliest point that one of these steps is measured from."""
    has_gap: bool = False
    """Whether commits lie between `earliest` and `after`, so that one of them may be the cause."""
    steps: dict[tuple[Label, str], list[Step]] = field(default_factory=dict)
    improved: dict[tuple[Label, str], int] = field(default_factory=dict)
    """For a case and kernel that regressed here, the point by which each step got better."""


def _improved_at(series: Series, regressions: Sequence[Step]) -> int | None:
    """Find the point by which every regression's next step has come, if all are improvements."""
    points = []
    for step in regressions:
        later = [x for x in series.steps if x.topic == step.topic and x.after > step.after]
        following = min(later, key=lambda x: (x.after, x.effect == "better"), default=None)
        if not following or following.effect != "better":
            return None
        points.append(int(following.after))
    return max(points)


class Overview:
    """One machine's results, as the templates read them."""

    def __init__(self, timeline: Timeline, name: str) -> None:
        self.timeline, self.name = timeline, name
        self.unavailable = unavailable(series.latest for series in timeline.series)
        groups: dict[Label, list[Series]] = {}
        for series in sorted(timeline.series, key=lambda x: x.latest.case.is_sweep):
            # A backend that has never loaded gets a note, and no cells.
            if series.latest.status != "unavailable" or series.steps:
                groups.setdefault(series.latest.case, []).append(series)
        self.cases = {case: list(_cells(group, timeline.points)) for case, group in groups.items()}
        self.cells = [cell for cells in self.cases.values() for cell in cells]
        self.names = {case: name_case(case) for case in self.cases}
        self.by_op: dict[str, list[Cell]] = {}
        """The cells of each op, or of each test."""
        for case, cells in self.cases.items():
            self.by_op.setdefault(self.names[case].op, []).extend(cells)
        records = [cell.row.record for cell in self.cells]
        self.timed_only = sum(record.is_measured and not record.error for record in records)
        self.backend_of = {record.kernel: record.backend for record in records}
        self.names_kernels = len(self.backend_of) > 1 or any(case.op for case in self.cases)
        """False if all results are of tests, or all of asv, and so have the same kernel's name."""
        names = [point.file or point.commit.name for point in timeline.points]
        self.point_names = distinct(map(plain, short_paths(names)))  # Without private folders.
        commits = [at for at, point in enumerate(timeline.points) if not point.file]
        repeated = (int(at) for series in timeline.series for at in series.measured_at[:-1])
        # The points that are not current: every commit but the last, and any point with a result
        # that was measured again later.
        self._superseded = {*commits[:-1], *repeated}
        self.is_history = bool(self._superseded)  # Files that share no result are no history.
        self.conclusion = Conclusion(x.row for x in self.cells if not self._has_newer_rival(x))

    def _has_newer_rival(self, cell: Cell) -> bool:
        """Say whether another kernel ran this case later, so that their times do not compare."""
        rivals = self.cases[cell.row.record.case]
        return any(rival.series.latest_at > cell.series.latest_at for rival in rivals)

    def rows_of(self, op: str, kernel: str | None = None) -> list[Row]:
        """List the results on an op or a test that the summary covers, of one kernel or of all."""
        rows = (cell.row for cell in self.by_op[op] if not self._has_newer_rival(cell))
        return [row for row in rows if kernel in (None, row.record.kernel)]

    def older_run(self, cell: Cell) -> str:
        """Name the point that the cell's result is from, if it is not current. Else give ""."""
        at = cell.series.latest_at
        return self.point_names[at] if at in self._superseded or self._has_newer_rival(cell) else ""

    def file_of(self, case: Label) -> str:
        """Name the file of the case's page, which is the same for any layout and threads."""
        return hashlib.sha256(ascii((self.name, self.names[case].page)).encode()).hexdigest()[:16]

    def changes(self, effect: str) -> list[Change]:
        """Group the steps whose effect is `worse`, `better` or `note` by point, newest first."""
        points = self.timeline.points
        by_point: dict[int, Change] = {}
        for series in self.timeline.series:
            key = series.latest.case, series.latest.kernel
            for step in (step for step in series.steps if step.effect == effect):
                at = int(step.after)
                change = by_point.setdefault(at, Change(points[at], at, earliest=at))
                change.steps.setdefault(key, []).append(step)
                change.improved.pop(key, None)
                if effect == "worse" and (later := _improved_at(series, change.steps[key])):
                    change.improved[key] = later
                change.earliest = min(change.earliest, int(step.before))
                start = points[change.earliest]
                change.has_gap = not start.file and change.point.rank - start.rank > 1
        return [by_point[at] for at in sorted(by_point, reverse=True)]
