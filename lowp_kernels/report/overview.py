"""What the site's first page shows of a timeline."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from lowp_kernels.cases.label import Label
from lowp_kernels.records.record import Record
from lowp_kernels.records.store import Point
from lowp_kernels.regression.steps import Step
from lowp_kernels.regression.timeline import Series, Timeline
from lowp_kernels.report.rows import Row, row_among
from lowp_kernels.support.names import plain


def point_name(point: Point) -> str:
    return plain(point.file or point.commit.name)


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
    """Whether no other kernel on its case is as good at both speed and error, and better at one."""


def _position(record: Record) -> tuple[float, float] | None:
    if record.seconds and record.error and record.error.max_ulp >= 0:
        return record.seconds, record.error.max_ulp
    return None


def _cells(group: Sequence[Series]) -> Iterator[Cell]:
    places = [_position(series.latest) for series in group]
    for series, own in zip(group, places, strict=True):
        # A speed-up is only ever between two times from one run.
        peers = (s.latest for s in group if s.latest_at == series.latest_at)
        is_on_front = own is not None and not any(
            other and other != own and other[0] <= own[0] and other[1] <= own[1] for other in places
        )
        yield Cell(series, row_among(series.latest, peers), is_on_front)


@dataclass
class Change:
    """The steps of one effect at one point."""

    point: Point
    after: int
    steps: dict[tuple[Label, str], list[Step]] = field(default_factory=dict)
    """By case and kernel."""
    earliest: int = 0
    """The last point before it that every one of them was measured at."""
    gap: bool = False
    """Whether commits lie between the two."""


class Overview:
    def __init__(self, timeline: Timeline, name: str) -> None:
        self.timeline, self.name = timeline, name
        groups: dict[Label, list[Series]] = {}
        for series in timeline.series:
            groups.setdefault(series.latest.case, []).append(series)
        self.cases = {case: list(_cells(group)) for case, group in groups.items()}
        self.cells = [cell for cells in self.cases.values() for cell in cells]
        records = (cell.row.record for cell in self.cells)
        self.timed_only = sum(record.is_measured and not record.error for record in records)
        self.backend_of = {c.row.record.kernel: c.row.record.backend for c in self.cells}

    def kernels(self) -> list[str]:
        """One note serves for a backend that is unavailable throughout."""
        records = (cell.row.record for cell in self.cells)
        return in_order(record.kernel for record in records if record.status != "unavailable")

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
                change.steps.setdefault((series.latest.case, series.latest.kernel), []).append(step)
                change.earliest = min(change.earliest, int(step.before))
        for change in found.values():
            start = self.timeline.points[change.earliest]
            change.gap = not start.file and change.point.rank - start.rank > 1
        return [found[at] for at in sorted(found, reverse=True)]
