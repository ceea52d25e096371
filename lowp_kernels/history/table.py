"""Stored results as one tidy table."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from lowp_kernels.history.files import read_run
from lowp_kernels.history.git import Commit, HistoryError, Repository
from lowp_kernels.history.project import Project
from lowp_kernels.history.store import Snapshot, Store, snapshot_of
from lowp_kernels.measure.label import format_value
from lowp_kernels.measure.machine import hardware
from lowp_kernels.measure.record import FIGURES, Record, Run

POINT = ("commit", "date", "subject", "machine", "environment")
CASE = ("case", "op", "dtype", "shape", "options", "input", "layout", "threads")
MEASURED = ("backend", "accuracy", "kernel", "status", "reason", "seconds", *FIGURES)
COLUMNS = (*POINT, *CASE, *MEASURED, "promise_kept", "varies", "fingerprint")
_LEAST = tuple(f"least_{name}" for name in FIGURES)
_ROW = (
    "point",
    "case",
    *MEASURED,
    "promise_kept",
    "varies",
    "fingerprint",
    "scatter",
    "control",
    *_LEAST,
)
_UNMEASURED = (math.nan,) * len(FIGURES)


@dataclass
class Point:
    """One place on the axis of a history."""

    commit: Commit
    machine: tuple[str, ...]
    environment: str
    order: tuple[int, int]
    file: str | None = None
    """The name of the file, where it is not known to be of a commit."""
    is_on_branch: bool = True
    is_complete: bool = True
    backends: dict[str, str] = field(default_factory=dict)


def _figures(error: Any) -> tuple[float, ...]:
    if error is None:
        return _UNMEASURED
    return error.max_ulp, error.scaled_ulp, error.misrounded, error.special_mismatches


def _row(point: int, r: Record) -> tuple[Any, ...]:
    times = sorted(r.samples)
    seconds = scatter = math.nan
    control = math.log(r.control[0] * r.control[1]) / 2 if r.control else math.nan
    if count := len(times):
        seconds = (times[count // 2] + times[(count - 1) // 2]) / 2
        scatter = math.log(times[-1 - count // 4] / times[count // 4])
    return (
        *(point, r.case.id, r.backend, r.accuracy, r.kernel, r.status, r.reason, seconds),
        *_figures(r.error),
        *(r.promise_kept, r.least is not None, r.fingerprint, scatter, control),
        *_figures(r.least or r.error),
    )


def _file_snapshot(run: Run, path: str) -> tuple[Snapshot, str | None]:
    if run.commit:
        try:
            return snapshot_of(run), None
        except ValueError as error:
            raise ValueError(f"cannot read {path}: {error}") from None
    try:
        date = int(datetime.fromisoformat(run.started).timestamp())
    except ValueError:
        date = 0
    about = hardware(run.machine)
    names = [about.pop(key, None) or "" for key in ("name", "cpu", "architecture", "cores")]
    machine = (*map(str, names), *(f"{key} {value}" for key, value in sorted(about.items())))
    return Snapshot(Commit("", date, ""), machine, "", run.records, run), path


def _branch(folder: Path) -> tuple[Repository | None, dict[str, int]]:
    """The repository around the results or else around the user, and HEAD's first parents."""
    for place in (folder, Path.cwd()):
        try:
            repository = Repository(place)
            line = repository.line(None, repository.commit("HEAD"))
            return repository, {commit.hash: rank for rank, commit in enumerate(line)}
        except HistoryError:
            continue
    return None, {}


def _point(snapshot: Snapshot, rank: int) -> Point:
    commit = snapshot.commit
    point = Point(commit, snapshot.machine, snapshot.environment, (rank, commit.date))
    if snapshot.run:
        point.is_complete, point.backends = snapshot.run.complete, dict(snapshot.run.backends)
    return point


_Measured = tuple[Point, list[Record]]


def from_run(run: Run, name: str, number: int) -> _Measured:
    """Files keep the order that they were given in, after every commit."""
    snapshot, file = _file_snapshot(run, name)
    return replace(_point(snapshot, 2**40 + number), file=file), snapshot.records


def _from_store(store: Store) -> Iterator[_Measured]:
    repository, ranks = _branch(store.folder) if store.folder.is_dir() else (None, {})
    points = []
    for snapshot in store.snapshots():
        # A commit that a shallow clone lacks is older than all that it has.
        points.append(_point(snapshot, ranks.get(snapshot.commit.hash, -1)))
        yield points[-1], snapshot.records
    hashes = [point.commit.hash for point in points]
    known = {commit.hash: commit for commit in repository.known(hashes)} if repository else {}
    has_branch = any(name in ranks for name in hashes)
    for point, name in zip(points, hashes, strict=True):
        point.commit = known.get(name, point.commit)
        point.is_on_branch = name in ranks or name not in known or not has_branch


class Results:
    """It keeps a row for every record, and only the latest ones whole."""

    def __init__(self, measured: Iterable[_Measured], paths: Sequence[Path] = ()) -> None:
        self.paths = paths
        self.points: list[Point] = []
        self.latest: dict[tuple[Any, ...], tuple[Point, Record]] = {}
        """By machine, environment, case and kernel."""
        rows = []
        for point, records in measured:
            for record in records:
                key = point.machine, point.environment, record.case.id, record.kernel
                if key not in self.latest or self.latest[key][0].order <= point.order:
                    self.latest[key] = point, record
                rows.append(_row(len(self.points), record))
            self.points.append(point)
        self.rows = pd.DataFrame(rows, columns=list(_ROW))
        """`point` is an index into `points`."""

    @classmethod
    def load(cls, paths: Sequence[Path], warn: Callable[[str], None], *, tidy: bool) -> "Results":
        """Files and results folders. With none, the folder of the project around the user."""
        chosen = paths or [Project(Path.cwd()).results]
        sources = (
            _from_store(Store(path, warn, tidy=tidy))
            if path.is_dir() or not paths
            else [from_run(read_run(path), str(path), number)]
            for number, path in enumerate(chosen)
        )
        return cls(chain.from_iterable(sources), chosen)

    def table(self) -> pd.DataFrame:
        """With `COLUMNS`, oldest first."""
        points = pd.DataFrame(
            [
                (
                    p.file or p.commit.hash,
                    p.commit.date or None,
                    p.commit.subject or None,
                    p.machine[0],
                    p.environment or None,
                    p.order,
                )
                for p in self.points
            ],
            columns=[*POINT, "order"],
        )
        points["date"] = pd.to_datetime(points["date"], unit="s", utc=True)
        points["order"] = points["order"].rank(method="dense") if len(points) else []
        labels = {record.case.id: record.case for _, record in self.latest.values()}
        cases = pd.DataFrame(
            [
                (
                    *(c.id, c.op, c.dtype, "x".join(map(str, c.shape))),
                    " ".join(f"{name}={format_value(value)}" for name, value in c.options.items()),
                    *(c.input, c.layout, c.threads),
                )
                for c in labels.values()
            ],
            columns=list(CASE),
        )
        table = self.rows.join(points, on="point").merge(cases, on="case", how="left")
        table = table.sort_values("order", kind="stable", ignore_index=True)[list(COLUMNS)]
        counts = dict.fromkeys(FIGURES[2:], "Int64")
        return table.astype({**counts, "promise_kept": "boolean", "varies": "bool"})
