"""Many runs as one table, with a row for each record.

Each run is at a *point* of a history: a commit or a file, on one machine. A *snapshot* is a point
with its records, and a *store* is a results folder that holds many.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from lowp_kernels.accuracy.figures import FIGURES, STATISTICS, ErrorFigures
from lowp_kernels.cases.label import format_value, read_label
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.machine import hardware
from lowp_kernels.records.record import Commit, Figures, Record, Run
from lowp_kernels.records.store import Point, Snapshot, Store, snapshot_of
from lowp_kernels.support.parallel import Mapper

MEASURED = (
    *("backend", "accuracy", "kernel", "status", "reason", "seconds", *FIGURES),
    *("promise_kept", "varies", "fingerprint"),
)
_NUMBERS = (*FIGURES, *(f"least_{name}" for name in FIGURES), *STATISTICS)
_COUNTS = "misrounded", "special_mismatches", "elements"
_SHOWN = "rms_ulp", "bias_ulp"
_COSTS = "peak_bytes", "traffic", "flops"
_ROW = (
    *("case", "backend", "accuracy", "kernel", "status", "reason"),
    *("seconds", "promise_kept", "varies"),
    *("fingerprint", "scatter", "control", *_NUMBERS),
    *(*_COSTS, "least_peak_bytes", "snr_db", "results"),
)


def _values(source: object, names: Sequence[str]) -> tuple[float, ...]:
    return attrgetter(*names)(source) if source else (math.nan,) * len(names)


def _numbers(figures: Figures) -> tuple[float, ...]:
    """List the figures in the order of `_NUMBERS`."""
    # Only a kernel whose bits vary between calls has `least`, its lowest errors beside its worst.
    least = _values(figures.least or figures.error, FIGURES)
    return *_values(figures.error, FIGURES), *least, *_values(figures.error, STATISTICS)


def _columns_by_result(results: Mapping[str, Figures]) -> Iterator[tuple[str, float]]:
    for result, figures in results.items():
        yield from zip((f"{result}.{name}" for name in _NUMBERS), _numbers(figures), strict=True)


def numbers_in(columns: Mapping[str, Array], prefix: str) -> list[Array]:
    """Pick the error's columns of `Results.rows`. `prefix` is empty, or `NAME.` for one result."""
    return [columns[prefix + name] for name in _NUMBERS]


def figures_from(numbers: Sequence[float], varies: bool) -> Figures:
    """Rebuild figures from a row of `numbers_in`. A figure that was not recorded is NaN."""
    values = dict(zip(_NUMBERS, numbers, strict=True))

    def error_in(names: Sequence[str], prefix: str = "") -> ErrorFigures:
        fields: dict[str, Any] = {name: values[prefix + name] for name in names}
        fields |= {name: int(x) for name, x in fields.items() if name in _COUNTS and x >= 0}
        return ErrorFigures(**fields)

    least = error_in(FIGURES, "least_") if varies else None
    return Figures(error=error_in((*FIGURES, *STATISTICS)), least=least)


def _row(record: Record) -> tuple[object, ...]:
    """List the cells of `_ROW`.

    `scatter` is the logarithm of the ratio of the times' quartiles. `control` is the mean logarithm
    of the quartiles of a fixed loop's time, which shows how fast the machine was.
    """
    times, scatter = sorted(record.samples), math.nan
    control = math.log(math.prod(record.control)) / 2 if record.control else math.nan
    if count := len(times):
        low, high = record.quartiles or (times[count // 4], times[-1 - count // 4])
        scatter = math.log(high / low)
    reason = "its error is unknown" if times and not record.error else record.reason
    counts = *attrgetter(*_COSTS)(record), record.least_peak_bytes or record.peak_bytes
    status, reason = (
        ("error", record.problem) if record.has_failed_test else (record.status, reason)
    )
    return (
        *(record.case.id, record.backend, record.accuracy, record.kernel, status, reason),
        *(record.seconds or math.nan, record.promise_kept, record.least is not None),
        *(record.fingerprint, scatter, control, *_numbers(record)),
        *(math.nan if count is None else count for count in counts),
        record.review.snr_db if record.review else None,
        record.results and dict(_columns_by_result(record.results)),
    )


def _as_snapshot(run: Run, name: str) -> Snapshot:
    """Place a run at its commit, or if it has none, at a point with only a date and a machine."""
    if run.commit:
        try:
            return snapshot_of(run)
        except ValueError as error:
            raise ValueError(f"cannot read {name}: {error}") from None
    try:
        date = int(datetime.fromisoformat(run.started).timestamp())
    except ValueError:
        date = 0
    about = hardware(run.machine)
    names = [about.pop(key, None) or "" for key in ("name", "cpu", "architecture", "cores")]
    machine = (*map(str, names), *(f"{key} {value}" for key, value in sorted(about.items())))
    point = Point(Commit("", date, ""), machine, "", run.complete, run.backends)
    return Snapshot(point, run.records)


def _summarise(folder: Path, path: Path) -> tuple[Any, list[str]]:
    """Read one commit's point and rows, and return the warnings, as this may run in parallel."""
    warnings: list[str] = []
    snapshot = Store(folder, warnings.append).snapshot(path)
    return (snapshot.point, list(map(_row, snapshot.records))) if snapshot else None, warnings


class Results:
    """A row for every record. The whole records of a long history would not fit in memory."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._rows: list[tuple[Any, ...]] = []
        self._owners: list[int] = []  # For each row, the index of its point.
        self._readers: list[Callable[[], Snapshot | None]] = []
        self.records = lru_cache(maxsize=1)(self._records)

    def _add(self, point: Point, rows: list[Any], reader: Callable[[], Snapshot | None]) -> None:
        self._rows += rows
        self._owners += [len(self.points)] * len(rows)
        self.points.append(point)
        self._readers.append(reader)

    def add_run(self, run: Run, name: str) -> "Results":
        """Add a file's run. Files keep the order that they are added in, after every commit."""
        snapshot = _as_snapshot(run, name)
        point = snapshot.point
        # A commit's rank is its place on the branch, which never reaches 2**40.
        point.rank, point.file = 2**40 + len(self.points), None if run.commit else name
        point.problems, point.baseline = run.problems, run.baseline
        if run.release:
            point.file, point.is_release = run.release, True
        self._add(point, list(map(_row, snapshot.records)), lambda: snapshot)
        return self

    def add_store(self, store: Store, mapper: Mapper) -> list[Point]:
        paths, first = store.paths(), len(self.points)
        quiet = Store(store.folder, lambda warning: None)  # A second reading warns no more.
        summaries = mapper(partial(_summarise, store.folder), paths)
        for path, (summary, warnings) in zip(paths, summaries, strict=True):
            for warning in warnings:
                store.warn(warning)
            if summary:
                self._add(summary[0], summary[1], partial(quiet.snapshot, path))
        return self.points[first:]

    def rows(self) -> pd.DataFrame:
        """Give a row for each record, whose `point` is an index into `points`.

        A record with several results has columns such as `NAME.max_ulp` too.
        """
        table = pd.DataFrame(self._rows, columns=list(_ROW))
        results = table.pop("results").dropna()
        by_result = pd.DataFrame(results.tolist(), results.index)
        return table.join(by_result).assign(point=pd.array(self._owners, "int64"))

    def _records(self, point: int) -> dict[tuple[str, str], Record]:
        """Read the whole records of one point again, by case and kernel."""
        snapshot = self._readers[point]()
        return {(r.case.id, r.kernel): r for r in (snapshot.records if snapshot else ())}

    @property
    def timed_only(self) -> int:
        """How many rows have a time and no error."""
        seconds, ulp, count = map(_ROW.index, ("seconds", "max_ulp", "misrounded"))
        return sum(r[seconds] > 0 and not (r[ulp] >= 0 or r[count] >= 0) for r in self._rows)

    def __bool__(self) -> bool:
        return bool(self._rows)


_POINT = ("commit", "date", "subject", "machine", "environment")
_CASE = ("case", "op", "dtype", "shape", "options", "input", "layout", "threads")
_TYPES = {
    **dict.fromkeys(("seconds", "max_ulp", "scaled_ulp", *_SHOWN), "float64"),
    **dict.fromkeys(("misrounded", "special_mismatches", *_COSTS), "Int64"),
    "promise_kept": "boolean",
    "varies": "bool",
}


def _point_cells(point: Point) -> tuple[object, ...]:
    commit, name = point.commit, point.machine[0]
    cells = point.file or commit.hash, commit.date, commit.subject, name, point.environment
    return tuple(cell or None for cell in cells)


def _case_cells(case_id: str) -> tuple[str, ...]:
    case = read_label(case_id)
    options = " ".join(f"{name}={format_value(value)}" for name, value in case.options.items())
    shape = "x".join(map(str, case.shape))
    return case.id, case.op, case.dtype, shape, options, case.input, case.layout, case.threads


def tidy_table(results: Results) -> pd.DataFrame:
    """Make the table that `lk.load_results` returns, with the oldest run first."""
    rows = results.rows()
    order = sorted(range(len(results.points)), key=lambda number: results.points[number].order)
    points = pd.DataFrame([_point_cells(results.points[n]) for n in order], columns=list(_POINT))
    points["date"] = pd.to_datetime(points["date"], unit="s", utc=True, errors="coerce")
    cases = pd.DataFrame(list(map(_case_cells, rows["case"].unique())), columns=list(_CASE))
    table = points.assign(point=order).merge(rows, on="point").merge(cases, on="case", how="left")
    shown = product(rows, (*FIGURES, *_SHOWN))
    by_result = {name: _TYPES[x] for name, x in shown if str(name).endswith(f".{x}")}
    more = by_result | ({"snr_db": "float64"} if rows["snr_db"].notna().any() else {})
    return table[[*_POINT, *_CASE, *MEASURED, *_SHOWN, *_COSTS, *more]].astype(_TYPES | more)
