"""Run the sweeps of one command, and keep a checkpoint from which a stopped command goes on.

A *task* is a numbered stretch of a sweep's inputs, and a *build* is a hash of the backends' code
and libraries. A kernel is named by its backend's name or file, and its accuracy class.
"""

import hashlib
import json
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from lowp_kernels.measure.sweep.executors import Executor, SweepError
from lowp_kernels.measure.sweep.findings import Findings
from lowp_kernels.measure.sweep.scheduling import Sweep
from lowp_kernels.records.record import Run
from lowp_kernels.support.console import progress
from lowp_kernels.support.files import read_json, require_writable, write_atomically
from lowp_kernels.support.status import UsageError, say

_SAVE_SECONDS = 3.0  # The most work that a killed command loses, beside the tasks under way.


@dataclass
class _Checkpoint:
    """The findings so far, by sweep's id. Only the same sweeps, kernels and build can resume."""

    sweeps: list[str]
    kernels: list[str]
    build: str = ""
    findings: dict[str, Findings] = field(default_factory=dict)


class SweepRun:
    """The sweeps that fill a `Run`. With no `path`, the checkpoint is a temporary file."""

    def __init__(self, run: Run, sweeps: Sequence[Sweep], path: Path | None) -> None:
        self._run, self._sweeps = run, sweeps
        self._is_kept = path is not None
        kernels = dict.fromkeys(kernel for sweep in sweeps for kernel in sweep.kernels.values())
        self.sources = tuple(dict.fromkeys(source for source, _ in kernels))
        self._state = _Checkpoint([sweep.label.id for sweep in sweeps], [*map(" ".join, kernels)])
        # The default name depends on what is swept, so the same command finds its file again.
        digest = hashlib.sha256(ascii(self._state).encode()).hexdigest()[:12]
        self._path = path or Path(f"lowp-sweep-{digest}.checkpoint")
        require_writable(self._path)
        self._saved_at = time.monotonic()

    def _save(self) -> None:
        document = msgspec.to_builtins(self._state, order="deterministic")
        write_atomically(self._path, json.dumps(document))  # msgspec would lose an infinity.
        self._saved_at = time.monotonic()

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
        for findings in stored.findings.values():  # Retry failed kernels: the cause may be gone.
            findings.kernels = {n: x for n, x in findings.kernels.items() if x.status == "ok"}
        state.findings = stored.findings
        say(f"resuming from {path}")

    def _measure_one(self, sweep: Sweep, executor: Executor) -> None:
        sweep.findings = self._state.findings.setdefault(sweep.label.id, Findings())
        title = f"{sweep.label.op} {sweep.label.dtype}"
        with progress(title, sweep.space.tasks, sweep.done) as show:
            for size in sweep.run(executor):  # How many tasks can run at once just now.
                show(sweep.done, "" if size else "waiting for a worker to join the cluster")
                if time.monotonic() > self._saved_at + _SAVE_SECONDS:
                    self._save()
        self._run.records += sweep.records()

    def measure(self, executor: Executor) -> None:
        """Run the sweeps in turn, and add their records, or what stopped them, to the run."""
        self._state.build = executor.build
        if self._path.exists():
            self._resume()
        try:
            for sweep in self._sweeps:
                self._measure_one(sweep, executor)
            self._run.complete = True
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not stop the save.
        except SweepError as error:
            self._run.problems.append(str(error))
        # Each finished task leaves a fingerprint, so without any there is nothing to save.
        if any(findings.fingerprints for findings in self._state.findings.values()):
            self._save()
            if not self._run.complete:
                say(f"stopped: the same command goes on from {self._path}")

    def tidy(self) -> None:
        """Remove a finished run's temporary checkpoint. Call it once the records are written."""
        if self._run.complete and not self._is_kept:
            self._path.unlink(missing_ok=True)
