"""The processes that run a sweep's tasks on one machine, so that a crash spoils one kernel."""

import platform
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from lowp_kernels.measure.sweep.figures import Figures, Findings
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import Entrant
from lowp_kernels.measure.worker import KernelError, Site, Worker

_IDLE_SECONDS, _LOAD_SECONDS = 20.0, 300.0


class SweepError(OSError):
    """The sweep cannot go on. What it has found so far still holds."""


@dataclass(frozen=True)
class Setup:
    """What every process of a run must have."""

    sources: tuple[str, ...]
    timeout: float
    build: str | None = None
    """None until the first process has told it."""


class Hosts:
    """Any thread may use it. Idle processes end by themselves, as a client may vanish."""

    def __init__(self, setup: Setup) -> None:
        self.build, self._setup, self._lock = setup.build, setup, threading.Lock()
        self._idle: dict[Worker, threading.Timer] = {}
        self._busy: set[Worker] = set()
        self._is_closed = False

    def _start(self, worker: Worker) -> None:
        try:
            build = worker.ask(_LOAD_SECONDS, "build", self._setup.sources)
        except KernelError as error:
            raise SweepError(f"{platform.node()} cannot load the backends: {error}") from None
        self.build = self.build or build
        if build != self.build:
            raise SweepError(
                f"a process on {platform.node()} has another build of the backends or of their "
                "libraries: every worker needs the same files, versions and instruction set"
            )

    def _retire(self, worker: Worker) -> None:
        with self._lock:
            if self._idle.pop(worker, None):
                worker.stop()

    def ask(self, request: str, *arguments: Any) -> Any:
        with self._lock:
            if self._is_closed:
                raise SweepError("the sweep was stopped")
            worker, timer = self._idle.popitem() if self._idle else (Worker("", Site()), None)
            self._busy.add(worker)
        try:
            timer.cancel() if timer else self._start(worker)
            answer = worker.ask(self._setup.timeout, request, *arguments)
        except BaseException:
            with self._lock:
                self._busy.remove(worker)
            worker.stop()
            raise
        with self._lock:
            self._busy.remove(worker)
            timer = threading.Timer(_IDLE_SECONDS, self._retire, [worker])
            self._idle[worker], timer.daemon = timer, True
            timer.start()
        return answer

    def measure(self, space: Space, entrants: Mapping[int, Entrant], task: int) -> Findings:
        """After a crash or a hang each kernel tries alone. So one lost process is made good."""
        try:
            return self._task(space, entrants, task)
        except KernelError:
            found = Findings()
        for number, entrant in entrants.items():
            try:
                found.add(self._task(space, {number: entrant}, task))
            except KernelError as error:
                found.kernels[number] = Figures(cast(Any, error.status), str(error))
        return found

    def _task(self, space: Space, entrants: Mapping[int, Entrant], task: int) -> Findings:
        try:
            return self.ask("sweep", space, entrants, task)
        except KernelError as error:
            if error.status in ("crash", "timeout"):
                raise
            raise SweepError(f"the reference of {space.label.id} failed: {error}") from None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._busy:
                worker.kill()
            for worker, timer in self._idle.items():
                timer.cancel()
                worker.stop()
            self._idle.clear()
