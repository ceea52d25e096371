"""Several sweeps as one run, which a checkpoint lets stop and go on."""

import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.sweep.checkpoint import Checkpoint, Subject
from lowp_kernels.measure.sweep.executors import Executor
from lowp_kernels.measure.sweep.figures import Findings
from lowp_kernels.measure.sweep.local import SweepError
from lowp_kernels.measure.sweep.scheduling import Sweep
from lowp_kernels.records.record import Run
from lowp_kernels.support.files import check_writable
from lowp_kernels.support.status import checking_arguments, say

_SAVE_SECONDS = 3.0
Progress = Callable[[Label, int, int], AbstractContextManager[Callable[[int, str], None]]]
"""Takes a sweep, the tasks that it has done and all that it has. Gives a `tick` for `Sweep.run`."""


class SweepRun:
    """With no `path`, the checkpoint is in the current folder, and goes when the run is done."""

    def __init__(self, run: Run, sweeps: Sequence[Sweep], path: Path | None) -> None:
        self._run, self._sweeps, self._is_kept = run, sweeps, path is not None
        kernels = dict.fromkeys(kernel for sweep in sweeps for kernel in sweep.kernels.values())
        self.sources = tuple(dict.fromkeys(source for source, _ in kernels))
        self._subject = Subject([sweep.label.id for sweep in sweeps], list(map(" ".join, kernels)))
        self._path, self._saved = path or self._subject.default_path, time.monotonic()
        check_writable(self._path)

    def _tick(self, state: Checkpoint, show: Callable[[int, str], None], *progress: Any) -> None:
        show(*progress)
        if time.monotonic() > self._saved + _SAVE_SECONDS:
            state.save(self._path)
            self._saved = time.monotonic()

    def measure(self, executor: Executor, progress: Progress) -> None:
        run, state = self._run, Checkpoint(self._subject, executor.build)
        with checking_arguments():
            state.resume(self._path)
        if state.findings:
            say(f"resuming from {self._path}")
        try:
            for sweep in self._sweeps:
                found = state.findings.setdefault(sweep.label.id, Findings())
                with progress(sweep.label, sweep.done(found), sweep.space.tasks) as show:
                    sweep.run(executor, found, partial(self._tick, state, show))
                run.records += sweep.records(found)
            run.complete = True
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second one must not cost the file.
        except SweepError as error:
            run.problems.append(str(error))
        if any(found.fingerprints for found in state.findings.values()):
            state.save(self._path)
            if not run.complete:
                say(f"stopped: the same command goes on from {self._path}")

    def tidy(self) -> None:
        """Once the records are safe."""
        if self._run.complete and not self._is_kept:
            self._path.unlink(missing_ok=True)
