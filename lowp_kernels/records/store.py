"""asv's results folder. Beside each of asv's files, a `.lowp` file has the whole records."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from asv.machine import Machine, MachineCollection
from asv.results import Results, get_filename
from asv.util import UserError

from lowp_kernels.records import asv_format
from lowp_kernels.records.files import parse_run
from lowp_kernels.records.lowp_format import NewerFormatError, run_as_json
from lowp_kernels.records.machine import describe_machine, hardware
from lowp_kernels.records.record import Commit, Record, Run
from lowp_kernels.support.files import set_aside, write_atomically

_SUFFIX = ".lowp"
_T = TypeVar("_T")


@dataclass
class Point:
    """One place on the axis of a history."""

    commit: Commit
    machine: tuple[str, ...]
    """Its name first."""
    environment: str
    is_complete: bool = True
    backends: Mapping[str, str] = field(default_factory=dict)
    problems: Sequence[str] = ()
    file: str | None = None
    """The name of the file, where it is not known to be of a commit."""
    rank: int = -1
    """A commit that a shallow clone lacks is older than all that it has."""
    is_on_branch: bool = True
    is_release: bool = False

    @property
    def order(self) -> tuple[int, int]:
        return self.rank, self.commit.date


class Snapshot(NamedTuple):
    """What was measured at one point. `run` has those of the records that our own file holds."""

    point: Point
    records: list[Record]
    run: Run | None = None


def snapshot_of(run: Run) -> Snapshot:
    """Raises ValueError unless `lowp run` wrote it."""
    try:
        about: Any = run.commit
        commit = Commit(str(about["hash"]), int(about["date"]), str(about["subject"]))
        machine = tuple(str(about["asv_machine"].get(key)) for key in asv_format.HARDWARE)
        point = Point(commit, machine, str(about["environment"]), run.complete, run.backends)
        return Snapshot(point, run.records, run)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("it does not say which commit it is of") from None


def _as_asv_has_them(run: Run) -> dict[asv_format.Key, Record]:
    spellings = (run.commit or {}).get("asv_backends", {})
    return {
        (r.case.id, r.kernel.replace(r.backend, spellings.get(r.backend, r.backend), 1)): r
        for r in run.records
    }


@dataclass(frozen=True)
class Suite:
    """What a project's asv suite calls our benchmarks and its backends."""

    name: str = "kernels.Kernels"
    files: Mapping[str, str] = field(default_factory=dict)
    """Where it lists a backend by its file: that spelling, by the path from the root."""

    def spelling(self, record: Record) -> str | None:
        """Of the record's backend, if the suite does not use its name."""
        return self.files.get((record.detail or {}).get("backend", ""))


@dataclass
class Store:
    folder: Path
    warn: Callable[[str], None]
    """Hears of each file that cannot be read."""
    tidy: bool = False
    """For a command that writes: it sets such a file aside, before it would replace it."""
    suite: Suite = field(default_factory=Suite)

    @property
    def _listing(self) -> Path:
        return self.folder / "benchmarks.json"

    def _read(self, path: Path, parse: Callable[[Path], _T], *, ours: bool = True) -> _T | None:
        try:
            return parse(path)
        except FileNotFoundError:
            return None
        except NewerFormatError as error:
            raise NewerFormatError(f"cannot read {path}: {error}") from None
        except ValueError as error:
            message = f"cannot read {path}: {error}"
        if self.tidy and ours:
            # asv reads only names that end in .json.
            aside = set_aside(path, "unreadable")
            message += f". It is kept as {aside.name}, and `lowp run` will replace what it held."
        self.warn(message)
        return None

    def snapshot(self, path: Path) -> Snapshot | None:
        """From asv's file at this path and ours beside it. Ours wins where both have a kernel."""
        ours = self._read(path.with_suffix(_SUFFIX), lambda own: snapshot_of(parse_run(own)))

        def add_theirs(path: Path) -> Snapshot:
            results = asv_format.load(path)
            machine = tuple(str(results.params.get(key)) for key in asv_format.HARDWARE)
            if ours is None:
                point = Point(asv_format.commit_of(results), machine, results.env_name)
                return Snapshot(point, asv_format.records_in(results))
            if machine != ours.point.machine:
                return ours
            known = {(record.case.id, record.kernel): record for record in ours.records}
            known |= _as_asv_has_them(ours.run) if ours.run else {}
            whole = {key for key, record in known.items() if record.samples or not record.error}
            more = []
            for record in asv_format.records_in(results, whole):
                if untimed := known.get((record.case.id, record.kernel)):
                    untimed.samples = record.samples
                else:
                    more.append(record)
            return ours._replace(records=ours.records + more)

        return self._read(path, add_theirs) or ours

    def paths(self) -> list[Path]:
        """One for each snapshot, named as asv's file is, even if only ours exists."""
        # As asv does, it looks only into machines' folders, at any depth.
        marks = chain(self.folder.rglob("machine.json"), self.folder.glob(f"*/*{_SUFFIX}"))
        files = (path for folder in {mark.parent for mark in marks} for path in folder.iterdir())
        chosen = (path for path in files if path.suffix in (".json", _SUFFIX) and path.is_file())
        listings = ("machine.json", "benchmarks.json")
        return sorted({path.with_suffix(".json") for path in chosen if path.name not in listings})

    def _is_another(self, info: Mapping[str, Any]) -> bool:
        """Whether this name's results are from other hardware, as a container's name may be."""
        folder = self.folder / info["machine"]
        described = self._read(folder / "machine.json", asv_format.load_machine)
        if described and any(described.get(k) != info.get(k) for k in asv_format.HARDWARE):
            return True
        paths = sorted(folder.glob(f"*{_SUFFIX}"))
        runs = (self._read(path, parse_run, ours=False) for path in paths)
        run = next(filter(None, runs), None)
        return run is not None and hardware(run.machine) != hardware(describe_machine())

    def this_machine(self, name: str | None = None) -> dict[str, Any]:
        """As asv would describe it, whether or not `asv machine` has been run."""
        try:
            info = dict(MachineCollection.load(name or Machine.get_unique_machine_name()))
        except UserError:
            info = Machine.get_defaults() | ({"machine": name} if name else {})
        if self._is_another(info):
            digest = hashlib.sha256(json.dumps(hardware(describe_machine())).encode()).hexdigest()
            info["machine"] += f"-{digest[:6]}"
        if self.tidy:
            self.describe(info)
        return info

    def describe(self, machine: Mapping[str, Any]) -> None:
        """asv reads no results in a folder that lacks this file."""
        path = self.folder / machine["machine"] / "machine.json"
        if self._read(path, asv_format.load_machine) is None:
            asv_format.save_document(machine, Machine.api_version, path)

    def path(self, machine: Mapping[str, Any], environment: Any, commit: Commit) -> Path:
        return self.folder / get_filename(machine["machine"], commit.hash, environment.name)

    def _spellings(self, run: Run) -> dict[str, str]:
        return {r.backend: name for r in run.records if (name := self.suite.spelling(r))}

    def save(self, machine: Mapping[str, Any], environment: Any, commit: Commit, run: Run) -> None:
        """Our file alone, which is quick enough to do after every case."""
        about = asv_format.about(commit, environment.name, machine)
        if spellings := self._spellings(run):
            about["asv_backends"] = spellings
        run.commit, path = about, self.path(machine, environment, commit)
        write_atomically(path.with_suffix(_SUFFIX), run_as_json(run))

    def add(self, machine: Mapping[str, Any], environment: Any, commit: Commit, run: Run) -> None:
        """These records, beside those that are stored, of which they lose nothing."""
        stored = self.snapshot(self.path(machine, environment, commit))
        earlier = stored.run if stored and stored.run else replace(run, records=[])
        records = {(record.case.id, record.kernel): record for record in earlier.records}
        for record in run.records:
            old = records.get(key := (record.case.id, record.kernel))
            if old is None or old.error is None:
                records[key] = record
            elif record.samples or (record.error or old.error) != old.error:
                records[key] = replace(record, copy_bandwidth=old.copy_bandwidth)
        # A backend's class is its default in one commit's records, or in none.
        unique = {(r.case.id, r.backend, r.accuracy): r for r in records.values()}
        if unique:
            backends = {**earlier.backends, **run.backends}
            whole = replace(run, records=list(unique.values()), backends=backends)
            self.save(machine, environment, commit, whole)
            self.share(machine, environment, commit, whole)

    def _catalogue(self) -> dict[str, Any]:
        return self._read(self._listing, asv_format.load_catalogue) or {}

    def add_benchmarks(self, discovered: Iterable[dict[str, Any]]) -> None:
        asv_format.add_benchmarks(catalogue := self._catalogue(), discovered)
        asv_format.save_document(catalogue, 2, self._listing)

    def has_lost(self, path: Path) -> bool:
        """Whether a file of ours was ever set aside here."""
        return path.with_suffix(f"{_SUFFIX}.unreadable-1").exists()

    def is_behind(self, path: Path) -> bool:
        """Whether asv's files may lack something that ours has."""
        ours = path.with_suffix(_SUFFIX)
        # A file from before the suite's spelling was kept lacks the series of that name.
        if self.suite.files or not (path.exists() and ours.exists()):
            return True
        return not self._catalogue() or path.stat().st_mtime_ns <= ours.stat().st_mtime_ns

    def share(self, machine: Mapping[str, Any], environment: Any, commit: Commit, run: Run) -> None:
        """Bring asv's files up to date with ours."""
        if self._spellings(run) != (run.commit or {}).get("asv_backends", {}):
            self.save(machine, environment, commit, run)
        path, catalogue = self.path(machine, environment, commit), self._catalogue()
        results = self._read(path, asv_format.load) or Results(
            {**machine, "python": environment.python, **environment.requirements},
            environment.requirements,
            commit.hash,
            commit.date * 1000,
            environment.python,
            environment.name,
            environment.env_vars,
        )
        asv_format.add_records(results, catalogue, _as_asv_has_them(run), self.suite.name)
        asv_format.save_document(catalogue, 2, self._listing)
        asv_format.save(results, path)
