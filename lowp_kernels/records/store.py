"""Reads a project's history: asv's results folder, with a `.lowp` file of ours for each commit.

asv (airspeed velocity) is a benchmark runner. A commit's records are stored in our file. asv's file
beside it is written from ours (see store_writer.py), and read only for what `asv run` added to it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from lowp_kernels.records import asv_format
from lowp_kernels.records.files import parse_run
from lowp_kernels.records.lowp_format import NewerFormatError
from lowp_kernels.records.record import Commit, Record, Run

SUFFIX = ".lowp"
_Content = TypeVar("_Content")


@dataclass
class Point:
    """One place on the axis of a history: a commit or a file, on one machine."""

    commit: Commit
    machine: tuple[str, ...]
    """The machine's name, and then its hardware."""
    environment: str
    is_complete: bool = True
    backends: Mapping[str, str] = field(default_factory=dict)
    problems: Sequence[str] = ()
    file: str | None = None
    """The name to show, if the results come from a file or a release and not from a commit."""
    rank: int = -1
    """The commit's place on the branch. One that a shallow clone lacks has -1, and comes first."""
    is_on_branch: bool = True
    is_release: bool = False
    baseline: str | None = None
    """The kernel that speed-ups are over, if the user named one for the run."""

    @property
    def revision(self) -> str:
        """The hash by which git finds the code that was measured, or "" if there is none."""
        return "" if self.file else self.commit.hash[:12]

    @property
    def order(self) -> tuple[int, int]:
        return self.rank, self.commit.date


class Snapshot(NamedTuple):
    """All the records of one point. `run` is the content of our file, without asv's additions."""

    point: Point
    records: list[Record]
    run: Run | None = None


def _machine_key(machine: Mapping[str, object]) -> tuple[str, ...]:
    return tuple(str(machine.get(key)) for key in asv_format.HARDWARE)


def snapshot_of(run: Run) -> Snapshot:
    """Place a run at its commit. Raises ValueError if it names none."""
    about = run.commit or {}
    try:
        commit = Commit(str(about["hash"]), int(about["date"]), str(about["subject"]))
        machine = _machine_key(about["asv_machine"])
        point = Point(commit, machine, str(about["environment"]), run.complete, run.backends)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("it does not say which commit it is of") from None
    return Snapshot(point, run.records, run)


def asv_key(run: Run, record: Record) -> asv_format.Key:
    """Give a record's case and kernel in asv's files, where a backend may be named by its file."""
    spelling = (run.commit or {}).get("asv_backends", {}).get(record.backend, record.backend)
    return record.case.id, record.kernel.replace(record.backend, spelling, 1)


def _with_asv_results(ours: Snapshot | None, path: Path) -> Snapshot:
    """Add from asv's file the records that ours lacks, and the times of those that have none."""
    results = asv_format.load(path)
    machine = _machine_key(results.params)
    if not (ours and ours.run):
        point = Point(asv_format.commit_of(results), machine, results.env_name)
        return Snapshot(point, asv_format.records_in(results))
    if machine != ours.point.machine:
        return ours
    records = list(ours.records)
    places: dict[asv_format.Key, int] = {}
    for place, record in enumerate(records):
        places[record.case.id, record.kernel] = places[asv_key(ours.run, record)] = place
    # asv can add nothing to a record that has a time, or that failed to give an error figure.
    whole = {key for key, at in places.items() if records[at].samples or not records[at].error}
    for added in asv_format.records_in(results, skip=whole):
        if (untimed := places.get((added.case.id, added.kernel))) is None:
            records.append(added)
        elif added.samples:
            records[untimed] = replace(records[untimed], samples=added.samples)
    return ours._replace(records=records)


@dataclass
class Store:
    """A results folder. Reading it never changes a file."""

    folder: Path
    warn: Callable[[str], None]
    """Is called with a message for each file that cannot be read."""

    def read(self, path: Path, parse: Callable[[Path], _Content]) -> _Content | None:
        """Parse a file, or give None if it is absent or damaged. Raises NewerFormatError."""
        try:
            return parse(path)
        except FileNotFoundError:
            return None
        except NewerFormatError as error:
            raise NewerFormatError(f"cannot read {path}: {error}") from None
        except ValueError as error:
            self._report_damage(path, f"cannot read {path}: {error}")
            return None

    def _report_damage(self, path: Path, message: str) -> None:
        self.warn(message)

    def snapshot(self, path: Path) -> Snapshot | None:
        """Read one commit, given the path of asv's file for it. Either file may be absent."""
        ours = self.read(path.with_suffix(SUFFIX), lambda file: snapshot_of(parse_run(file)))
        return self.read(path, lambda file: _with_asv_results(ours, file)) or ours

    def paths(self) -> list[Path]:
        """List a path for each snapshot, named as asv's file is, even if only ours exists."""
        # As asv does, look only in machines' folders: those with a machine.json, or a file of ours.
        marks = chain(self.folder.rglob("machine.json"), self.folder.glob(f"*/*{SUFFIX}"))
        files = (path for folder in {mark.parent for mark in marks} for path in folder.iterdir())
        chosen = (path for path in files if path.suffix in (".json", SUFFIX) and path.is_file())
        listings = ("machine.json", "benchmarks.json")
        return sorted({path.with_suffix(".json") for path in chosen if path.name not in listings})
