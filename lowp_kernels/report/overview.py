"""What the site's first page shows of a timeline."""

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
from lowp_kernels.report.conclusion import Conclusion, is_ahead
from lowp_kernels.report.rows import Row, row_among, unavailable
from lowp_kernels.support.names import plain, short_paths


def _point_names(points: Sequence[Point]) -> list[str]:
    """No two are the same, and none gives away the author's folders."""
    names: dict[str, None] = {}
    for name in map(plain, short_paths([point.file or point.commit.name for point in points])):
        names[f"{name} ({len(names) + 1})" if name in names else name] = None
    return list(names)


def point_date(point: Point) -> str:
    date = 0 if point.is_release else point.commit.date
    return f"{datetime.fromtimestamp(date, UTC):%Y-%m-%d}" if 0 < date < 2**37 else ""


def machine_name(timeline: Timeline) -> str:
    name, cpu, _, cores, *rest = timeline.machine
    timer = [part.removeprefix("timer ") for part in rest if part.startswith("timer ")]
    parts = name, cpu, cores and f"{cores} cores", timeline.environment, *timer
    return plain(", ".join(filter(None, parts))) or "an unnamed machine"


def in_order(kernels: Iterable[str]) -> list[str]:
    """Those with the most cases first, so that the sparse columns are the ones to scroll to."""
    return [kernel for kernel, _ in Counter(kernels).most_common()]


@dataclass(frozen=True)
class Cell:
    series: Series
    row: Row
    is_on_front: bool
    """Whether no other kernel on its case is as good in time, max ULP and misrounded results."""
    is_best: bool
    """Exact, and no other that is exact is clearly faster. If none is exact: on the front."""


def _position(record: Record) -> tuple[float, ...] | None:
    if record.seconds and record.error and record.error.max_ulp >= 0 and not record.failed:
        return record.seconds, record.error.max_ulp, max(0, record.error.misrounded)
    return None


def _cells(group: Sequence[Series]) -> Iterator[Cell]:
    # A speed-up is only ever between two times from one run.
    runs = {x.latest_at: [y.latest for y in group if y.latest_at == x.latest_at] for x in group}
    rows = [row_among(series.latest, runs[series.latest_at]) for series in group]
    places = [_position(row.record) for row in rows]
    exact = [row.record for own, row in zip(places, rows, strict=True) if own and row.is_exact]
    for series, row, own in zip(group, rows, places, strict=True):
        rivals = [other for other in places if other and other != own]
        is_on_front = bool(own and not any(all(map(le, other, own)) for other in rivals))
        is_beaten = any(is_ahead([(other, row.record)]) for other in exact)
        is_best = bool(own) and row.is_exact and not is_beaten if exact else is_on_front
        yield Cell(series, row, is_on_front, is_best and bool(rivals or places.count(own) > 1))


@dataclass
class Change:
    """The steps of one effect at one point."""

    point: Point
    after: int
    steps: dict[tuple[Label, str], list[Step]] = field(default_factory=dict)
    """By case and kernel."""
    improved: dict[tuple[Label, str], int] = field(default_factory=dict)
    """Of those that regressed, the later point by which all that got worse had got better."""
    earliest: int = 0
    """The last point before it that every one of them was measured at."""
    gap: bool = False
    """Whether commits lie between the two."""


def _improved_at(series: Series, regressions: Sequence[Step]) -> int | None:
    """Only the next step counts, since a later one may undo just the one before it."""
    found = []
    for own in regressions:
        later = [x for x in series.steps if x.topic == own.topic and x.after > own.after]
        following = min(later, key=lambda x: (x.after, x.effect == "better"), default=None)
        if not following or following.effect != "better":
            return None
        found.append(int(following.after))
    return max(found)


class Overview:
    def __init__(self, timeline: Timeline, name: str) -> None:
        self.timeline, self.name = timeline, name
        groups: dict[Label, list[Series]] = {}
        # One note serves for a backend that has never loaded.
        self.unavailable = unavailable(series.latest for series in timeline.series)
        for series in timeline.series:
            if series.latest.status != "unavailable" or series.steps:
                groups.setdefault(series.latest.case, []).append(series)
        ordered = sorted(groups, key=lambda case: case.is_sweep)
        self.cases = {case: list(_cells(groups[case])) for case in ordered}
        self.cells = [cell for cells in self.cases.values() for cell in cells]
        records = (cell.row.record for cell in self.cells)
        self.timed_only = sum(record.is_measured and not record.error for record in records)
        self.backend_of = {c.row.record.kernel: c.row.record.backend for c in self.cells}
        self.point_names = _point_names(timeline.points)
        self._repeated = {int(at) for x in timeline.series for at in x.measured_at[:-1]}
        commits = [at for at, point in enumerate(timeline.points) if not point.file]
        self._repeated.update(commits[:-1])
        self.is_history = bool(self._repeated)
        """Files that share no result, as a comparison and a sweep do, are no history."""
        self.conclusion = Conclusion(
            cell.row
            for cells in self.cases.values()
            for cell in cells
            if cell.series.latest_at == max(other.series.latest_at for other in cells)
        )

    def origin(self, cell: Cell) -> str:
        """Where its result is from, if a later run could have had one or its rivals' are newer."""
        at, rivals = cell.series.latest_at, self.cases[cell.row.record.case]
        is_old = at in self._repeated or any(x.series.latest_at > at for x in rivals)
        return self.point_names[at] if is_old else ""

    def kernels(self) -> list[str]:
        return in_order(cell.row.record.kernel for cell in self.cells)

    def file_of(self, case: Label) -> str:
        """Cases that differ only in layout and threads share a page."""
        return hashlib.sha256(ascii((self.name, case.data)).encode()).hexdigest()[:16]

    def changes(self, effect: str) -> list[Change]:
        """The newest first."""
        found: dict[int, Change] = {}
        for series in self.timeline.series:
            for step in (step for step in series.steps if step.effect == effect):
                at = int(step.after)
                change = found.setdefault(at, Change(self.timeline.points[at], at, earliest=at))
                key = series.latest.case, series.latest.kernel
                change.steps.setdefault(key, []).append(step)
                change.improved.pop(key, None)
                if effect == "worse" and (later := _improved_at(series, change.steps[key])):
                    change.improved[key] = later
                change.earliest = min(change.earliest, int(step.before))
        for change in found.values():
            start = self.timeline.points[change.earliest]
            change.gap = not start.file and change.point.rank - start.rank > 1
        return [found[at] for at in sorted(found, reverse=True)]
