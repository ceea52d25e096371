"""Several sweeps as one run, which a checkpoint on disk lets stop and go on."""

import hashlib
import json
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from lowp_kernels.measure.sweep.executors import Executor, SweepError
from lowp_kernels.measure.sweep.figures import Findings
from lowp_kernels.measure.sweep.scheduling import Sweep
from lowp_kernels.records.record import Run
from lowp_kernels.support.console import progress
from lowp_kernels.support.files import read_json, require_writable, write_atomically
from lowp_kernels.support.status import UsageError, say

_SAVE_SECONDS = 3.0


@dataclass
class _Checkpoint:
    """Its format is private to a build."""

    sweeps: list[str]
    kernels: list[str]
    build: str = ""
    findings: dict[str, Findings] = field(default_factory=dict)
    """By the sweep's id."""


class SweepRun:
    """With no `path`, the checkpoint is in the current folder, and goes when the run is done."""

    def __init__(self, run: Run, sweeps: Sequence[Sweep], path: Path | None) -> None:
        self._run, self._sweeps, self._is_kept = run, sweeps, path is not None
        kernels = dict.fromkeys(kernel for sweep in sweeps for kernel in sweep.kernels.values())
        self.sources = tuple(dict.fromkeys(source for source, _ in kernels))
        self._state = _Checkpoint([sweep.label.id for sweep in sweeps], [*map(" ".join, kernels)])
        digest = hashlib.sha256(ascii(self._state).encode()).hexdigest()[:12]
        self._path, self._saved = path or Path(f"lowp-sweep-{digest}.checkpoint"), time.monotonic()
        require_writable(self._path)

    def _save(self) -> None:
        document = msgspec.to_builtins(self._state, order="deterministic")
        write_atomically(self._path, json.dumps(document))
        self._saved = time.monotonic()

    def _resume(self) -> None:
        path, state = self._path, self._state
        try:
            stored = msgspec.convert(read_json(path), _Checkpoint, str_keys=True)
        except (ValueError, msgspec.ValidationError):
            raise UsageError(f"{path} is damaged, or is not a checkpoint: name another") from None
        advice = "Delete it to start afresh, or name another file with --checkpoint."
        for old, new in ((stored.sweeps, state.sweeps), (stored.kernels, state.kernels)):
            if old != new:
                was, now = ", ".join(old), ", ".join(new)
                raise UsageError(f"checkpoint {path} is of {was}, not {now}. {advice}")
        if stored.build != state.build:
            cause = "a backend's code, a library's version or the instruction set has changed"
            raise UsageError(f"checkpoint {path} is from another build: {cause}. {advice}")
        for found in stored.findings.values():  # A failure's cause may have passed.
            found.kernels = {n: own for n, own in found.kernels.items() if own.status == "ok"}
        state.findings = stored.findings
        say(f"resuming from {path}")

    def _measure_one(self, sweep: Sweep, executor: Executor) -> None:
        found = self._state.findings.setdefault(sweep.label.id, Findings())
        title = f"{sweep.label.op} {sweep.label.dtype}"
        with progress(title, sweep.space.tasks, sweep.done(found)) as show:
            for size in sweep.run(executor, found):
                show(sweep.done(found), "" if size else "waiting for a worker to join the cluster")
                if time.monotonic() > self._saved + _SAVE_SECONDS:
                    self._save()
        self._run.records += sweep.records(found)

    def measure(self, executor: Executor) -> None:
        self._state.build = executor.build
        if self._path.exists():
            self._resume()
        try:
            for sweep in self._sweeps:
                self._measure_one(sweep, executor)
            self._run.complete = True
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second one must not cost the file.
        except SweepError as error:
            self._run.problems.append(str(error))
        if any(found.fingerprints for found in self._state.findings.values()):
            self._save()
            if not self._run.complete:
                say(f"stopped: the same command goes on from {self._path}")

    def tidy(self) -> None:
        """Remove the checkpoint. Call it once the records are written."""
        if self._run.complete and not self._is_kept:
            self._path.unlink(missing_ok=True)
