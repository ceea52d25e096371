"""asv's results folder. Beside each of asv's files, a `.lowp` file has the whole records."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from asv.machine import Machine, MachineCollection
from asv.results import Results, get_filename
from asv.util import UserError

from lowp_kernels.history import asv_format
from lowp_kernels.history.files import parse_run
from lowp_kernels.history.git import Commit
from lowp_kernels.measure.machine import describe_machine, hardware
from lowp_kernels.measure.record import Record, Run
from lowp_kernels.measure.run_json import NewerFormatError, brief_run, run_as_json
from lowp_kernels.support.files import set_aside, write_atomically

_SUFFIX = ".lowp"
_HARDWARE = ("machine", "cpu", "arch", "num_cpu")
_T = TypeVar("_T")


@dataclass(frozen=True)
class Snapshot:
    """What was measured of one commit, in one environment on one machine."""

    commit: Commit
    machine: tuple[str, ...]
    """Its name first."""
    environment: str
    records: list[Record]
    run: Run | None = None


def snapshot_of(run: Run) -> Snapshot:
    """Raises ValueError unless `lowp run` wrote it."""
    try:
        about: Any = run.commit
        commit = Commit(str(about["hash"]), int(about["date"]), str(about["subject"]))
        machine = tuple(str(about["asv_machine"].get(key)) for key in _HARDWARE)
        return Snapshot(commit, machine, str(about["environment"]), run.records, run)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("it does not say which commit it is of") from None


class Store:
    """`warn` hears of each file that cannot be read. With `tidy` they are also set aside."""

    def __init__(self, folder: Path, warn: Callable[[str], None], *, tidy: bool) -> None:
        self.folder, self.warn, self.tidy = folder, warn, tidy

    def _read(self, path: Path, parse: Callable[[Path], _T]) -> _T | None:
        try:
            return parse(path)
        except FileNotFoundError:
            return None
        except NewerFormatError as error:
            raise NewerFormatError(f"cannot read {path}: {error}") from None
        except ValueError as error:
            message = f"cannot read {path}: {error}"
        if self.tidy:
            # asv reads only names that end in .json.
            aside = set_aside(path, "unreadable")
            message += f". It is kept as {aside.name}, and `lowp run` will replace what it held."
        self.warn(message)
        return None

    def snapshot(self, path: Path, *, brief: bool = False) -> Snapshot | None:
        """From asv's file at this path and ours beside it. Ours wins where both have a kernel."""

        def read_ours(path: Path) -> Snapshot:
            return snapshot_of((brief_run(path.read_bytes()) if brief else None) or parse_run(path))

        ours = self._read(path.with_suffix(_SUFFIX), read_ours)

        def add_theirs(path: Path) -> Snapshot:
            results = asv_format.load(path)
            machine = tuple(str(results.params.get(key)) for key in _HARDWARE)
            if ours is None:
                commit = Commit(results.commit_hash, int(results.date) // 1000, "")
                return Snapshot(commit, machine, results.env_name, asv_format.records_in(results))
            known = {(record.case.id, record.kernel) for record in ours.records}
            more = asv_format.records_in(results, known) if machine == ours.machine else []
            return replace(ours, records=ours.records + more)

        return self._read(path, add_theirs) or ours

    def paths(self) -> list[Path]:
        """One for each snapshot, named as asv's file is, even if only ours exists."""
        # Only a machine's folder is looked into: files in any other are not ours to set aside.
        marks = chain(self.folder.glob("*/machine.json"), self.folder.glob(f"*/*{_SUFFIX}"))
        files = (path for folder in {mark.parent for mark in marks} for path in folder.iterdir())
        chosen = (path for path in files if path.suffix in (".json", _SUFFIX) and path.is_file())
        return sorted({path.with_suffix(".json") for path in chosen if path.name != "machine.json"})

    def _is_another(self, info: Mapping[str, Any]) -> bool:
        """Whether this name's results are from other hardware, as a container's name may be."""
        folder = self.folder / info["machine"]
        described = self._read(folder / "machine.json", asv_format.load_machine)
        if described and any(described.get(k) != info.get(k) for k in _HARDWARE):
            return True
        runs = (self._read(path, parse_run) for path in sorted(folder.glob(f"*{_SUFFIX}")))
        run = next(filter(None, runs), None)
        return run is not None and hardware(run.machine) != hardware(describe_machine())

    def this_machine(self) -> dict[str, Any]:
        """As asv would describe it, whether or not `asv machine` has been run."""
        try:
            info = dict(MachineCollection.load(Machine.get_unique_machine_name()))
        except UserError:
            info = Machine.get_defaults()
        if self._is_another(info):
            digest = hashlib.sha256(json.dumps(hardware(describe_machine())).encode()).hexdigest()
            info["machine"] += f"-{digest[:6]}"
        self.describe(info)
        return info

    def describe(self, machine: Mapping[str, Any]) -> None:
        """asv reads no results in a folder that lacks this file."""
        path = self.folder / machine["machine"] / "machine.json"
        if self._read(path, asv_format.load_machine) is None:
            asv_format.save_document(machine, Machine.api_version, path)

    def path(self, machine: Mapping[str, Any], environment: Any, commit: Commit) -> Path:
        return self.folder / get_filename(machine["machine"], commit.hash, environment.name)

    def save(self, machine: Mapping[str, Any], environment: Any, commit: Commit, run: Run) -> None:
        """Our file alone, which is quick enough to do after every case."""
        run.commit = {
            "hash": commit.hash,
            "date": commit.date,
            "subject": commit.subject,
            "environment": environment.name,
            "asv_machine": {key: machine.get(key) for key in _HARDWARE},
        }
        path = self.path(machine, environment, commit)
        write_atomically(path.with_suffix(_SUFFIX), run_as_json(run))

    def has_lost(self, path: Path) -> bool:
        """Whether a file of ours was ever set aside here."""
        return path.with_suffix(f"{_SUFFIX}.unreadable-1").exists()

    def is_behind(self, path: Path) -> bool:
        """Whether asv's files may lack something that ours has."""
        ours = path.with_suffix(_SUFFIX)
        if not (path.exists() and ours.exists()):
            return True
        catalogue = self._read(self.folder / "benchmarks.json", asv_format.load_catalogue)
        return not catalogue or path.stat().st_mtime_ns <= ours.stat().st_mtime_ns

    def share(self, machine: Mapping[str, Any], environment: Any, commit: Commit, run: Run) -> None:
        """Bring asv's files up to date with ours."""
        path, listing = self.path(machine, environment, commit), self.folder / "benchmarks.json"
        catalogue = self._read(listing, asv_format.load_catalogue) or {}
        results = self._read(path, asv_format.load) or Results(
            {**machine, "python": environment.python, **environment.requirements},
            environment.requirements,
            commit.hash,
            commit.date * 1000,
            environment.python,
            environment.name,
            environment.env_vars,
        )
        asv_format.add_records(results, catalogue, run.records)
        asv_format.save_document(catalogue, 2, listing)
        asv_format.save(results, path)
