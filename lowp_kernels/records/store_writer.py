"""Writes a project's history: each commit's records into our file, and asv's file from that.

asv (airspeed velocity) is a benchmark runner, and its *suite* is the project's benchmark code.
Here the *catalogue* is asv's list of benchmarks, and not an op's cases.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

from asv.environment import Environment
from asv.machine import Machine, MachineCollection
from asv.results import get_filename
from asv.util import UserError

from lowp_kernels.records import asv_format
from lowp_kernels.records.asv_format import AsvMachine, Benchmark
from lowp_kernels.records.files import parse_run
from lowp_kernels.records.lowp_format import run_as_json
from lowp_kernels.records.machine import describe_machine, hardware
from lowp_kernels.records.record import Commit, Record, Run
from lowp_kernels.records.store import SUFFIX, Store, asv_key
from lowp_kernels.support.files import set_aside, write_atomically


def _has_other_hardware(store: Store, machine: AsvMachine) -> bool:
    """Say whether the results under a machine's name are from other hardware than this."""
    folder = store.folder / machine["machine"]
    described = store.read(folder / "machine.json", asv_format.load_machine)
    if described and any(described.get(key) != machine.get(key) for key in asv_format.HARDWARE):
        return True
    reader = Store(store.folder, store.warn)  # Unlike a writer, it sets no damaged file aside.
    runs = (reader.read(path, parse_run) for path in sorted(folder.glob(f"*{SUFFIX}")))
    run = next(filter(None, runs), None)
    return run is not None and hardware(run.machine) != hardware(describe_machine())


def this_machine(store: Store, name: str | None = None) -> AsvMachine:
    """Describe this machine as asv would, whether or not `asv machine` has been run.

    Containers on different hardware may share a name, which then gets a suffix.
    """
    try:
        machine = dict(MachineCollection.load(name or Machine.get_unique_machine_name()))
    except UserError:
        machine = Machine.get_defaults() | ({"machine": name} if name else {})
    if _has_other_hardware(store, machine):
        digest = hashlib.sha256(json.dumps(hardware(describe_machine())).encode()).hexdigest()
        machine["machine"] += f"-{digest[:6]}"
    return machine


@dataclass
class StoreWriter(Store):
    """A results folder that is written to. A damaged file is set aside before it is replaced."""

    suite: str = "kernels.Kernels"
    """The class that has our benchmarks in the project's asv suite."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """For each backend's file, by its path from the project's root, the suite's name for it."""

    def _report_damage(self, path: Path, message: str) -> None:
        name = set_aside(path, "unreadable").name
        self.warn(f"{message}. It is kept as {name}, and `lowp run` will replace what it held.")

    @contextmanager
    def editing_catalogue(self) -> Iterator[dict[str, Benchmark]]:
        """Give the benchmarks that `asv publish` shows, and save them if they are changed."""
        path = self.folder / "benchmarks.json"
        catalogue = self.read(path, asv_format.load_catalogue) or {}
        before = deepcopy(catalogue)
        yield catalogue
        if catalogue != before:
            asv_format.save_document(catalogue, asv_format.CATALOGUE_VERSION, path)

    @contextmanager
    def editing(
        self, machine: AsvMachine, environment: Environment, commit: Commit
    ) -> Iterator["StoredCommit"]:
        """Give a commit to store records in, and at the end write asv's files from ours.

        That is done even if nothing was stored, which completes the work of a run that was killed.
        """
        description = self.folder / machine["machine"] / "machine.json"
        if self.read(description, asv_format.load_machine) is None:  # asv needs it in each folder.
            asv_format.save_document(machine, Machine.api_version, description)
        stored = StoredCommit(self, machine, environment, commit)
        try:
            yield stored
        finally:
            stored.export()


class StoredCommit:
    """The records of one commit, on one machine and in one environment."""

    def __init__(
        self, store: StoreWriter, machine: AsvMachine, environment: Environment, commit: Commit
    ) -> None:
        self._store = store
        self._blank_results = asv_format.blank_results(commit, environment, machine)
        self._about = asv_format.about(commit, environment.name, machine)
        name = get_filename(machine["machine"], commit.hash, environment.name)
        self._asv_path = store.folder / name
        snapshot = store.snapshot(self._asv_path)
        self._run = snapshot.run if snapshot and snapshot.run else Run()
        self.just_measured: list[Record] = []
        self.earlier = snapshot.records if snapshot else []
        """The records that it had when it was opened, with those of `asv run`."""
        if self._asv_path.with_suffix(f"{SUFFIX}.unreadable-1").exists():
            # Our file was once set aside as damaged. asv's copies of the lost records lack their
            # detail, so they do not count as measured.
            self.earlier = self._run.records

    def _described(self, run: Run) -> Run:
        """Give the run with its commit, and with the suite's spelling of its backends."""
        files = ((r.backend, (r.detail or {}).get("backend", "")) for r in run.records)
        known = self._store.spellings
        spellings = {backend: known[file] for backend, file in files if file in known}
        return replace(run, commit=self._about | ({"asv_backends": spellings} if spellings else {}))

    def _save(self, run: Run, records: Iterable[Record]) -> None:
        backends = {**self._run.backends, **run.backends}
        self._run = self._described(replace(run, records=list(records), backends=backends))
        write_atomically(self._asv_path.with_suffix(SUFFIX), run_as_json(self._run))

    def overwrite(self, run: Run) -> None:
        """Store a run's records, in place of any for the same case and backend."""
        measured = {(record.case.id, record.backend) for record in run.records}
        kept = [old for old in self._run.records if (old.case.id, old.backend) not in measured]
        self.just_measured += run.records
        self._save(run, kept + run.records)

    def merge(self, run: Run) -> None:
        """Store the gate's records, each in place of any for the same case and kernel.

        A stored record with error figures stays, unless the new one has times or other figures.
        """
        records = {(record.case.id, record.kernel): record for record in self._run.records}
        for record in run.records:
            old = records.get(key := (record.case.id, record.kernel))
            if old and old.error:
                if not record.samples and record.error in (None, old.error):
                    continue
                record = replace(record, copy_bandwidth=old.copy_bandwidth)
            records[key] = record
            self.just_measured.append(record)
        # One kernel may be here both as `cpp` and as `cpp:exact`. Keep a single record of it.
        unique = {(r.case.id, r.backend, r.accuracy): r for r in records.values()}
        if unique:
            self._save(run, unique.values())

    def export(self) -> None:
        """Write asv's file from ours, and keep every figure that `asv run` put there."""
        if not self._run.records:
            return
        if self._described(self._run).commit != self._run.commit:
            self._save(self._run, self._run.records)  # The suite has respelled a backend.
        records = {asv_key(self._run, record): record for record in self._run.records}
        # Only a `fresh` record replaces a figure that asv's file already has.
        fresh = {asv_key(self._run, record) for record in self.just_measured}
        results = self._store.read(self._asv_path, asv_format.load) or self._blank_results
        is_changed = False
        with self._store.editing_catalogue() as catalogue:
            for figure in asv_format.FIGURES:
                benchmark = asv_format.benchmark_for(figure, results, catalogue, self._store.suite)
                is_changed |= asv_format.add_records(results, benchmark, records, fresh)
        if is_changed:
            asv_format.save(results, self._asv_path)
