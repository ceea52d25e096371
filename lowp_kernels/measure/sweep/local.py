"""The processes that run a sweep's tasks on one machine, so that a crash spoils one kernel."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowp_kernels.measure.sweep.figures import Findings, KernelFindings
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import KernelName
from lowp_kernels.workers.process import Interpreter
from lowp_kernels.workers.worker import Worker, WorkerError, WorkerPool

_LOAD_SECONDS = 300.0


class SweepError(OSError):
    """The sweep cannot go on. What it has found so far still holds."""


@dataclass(frozen=True)
class Setup:
    """What every process of a run must have."""

    sources: tuple[str, ...]
    timeout: float
    build: str | None = None
    """None until the first process has told it."""


class TaskRunner:
    """Any thread may use it."""

    def __init__(self, setup: Setup) -> None:
        def make() -> Worker:
            first = [("build", setup.sources)]
            return Worker(Interpreter(), setup.timeout, setup=first, setup_seconds=_LOAD_SECONDS)

        self.build, self.pool = setup.build, WorkerPool(make)

    def ask(self, *request: Any) -> Any:
        with self.pool.worker() as worker:
            try:
                (build,) = worker.wait_until_ready()
            except WorkerError as error:
                raise SweepError(f"{platform.node()} cannot load the backends: {error}") from None
            self.build = self.build or build
            if build != self.build:
                raise SweepError(
                    f"a process on {platform.node()} has another build of the backends or of their "
                    "libraries: every worker needs the same files, versions and instruction set"
                )
            return worker.ask(*request)

    def measure(self, space: Space, kernels: Mapping[int, KernelName], task: int) -> Findings:
        """After a crash or a hang each kernel tries alone. So one lost process is made good."""
        try:
            return self._task(space, kernels, task)
        except WorkerError:
            found = Findings()
        for number, kernel in kernels.items():
            try:
                found.add(self._task(space, {number: kernel}, task))
            except WorkerError as error:
                found.kernels[number] = KernelFindings(error.status, str(error))
        return found

    def _task(self, space: Space, kernels: Mapping[int, KernelName], task: int) -> Findings:
        try:
            return self.ask("sweep", space, kernels, task)
        except WorkerError as error:
            if error.status in ("crash", "timeout"):
                raise
            raise SweepError(f"the reference of {space.label.id} failed: {error}") from None
