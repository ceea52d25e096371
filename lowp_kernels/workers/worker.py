"""Supervise worker processes: send them requests, time them out, and replace those that die.

Kernels run in workers so that a crash or a hang becomes one record's status, and not the run's end.
A request is a tuple of a name and arguments, and measure/serve.py answers it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from lowp_kernels.workers.process import Interpreter, Process

_IDLE_SECONDS = 20.0  # How long a pool keeps workers that nobody uses.


class WorkerError(Exception):
    """A request failed. `status` is the one that a record gets, such as `crash` or `timeout`."""

    def __init__(self, status: Any, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(eq=False)
class Worker:
    """The supervisor of one process at a time. If it has none, a request starts one."""

    interpreter: Interpreter
    timeout: float
    source: str = ""
    """The name or file of the backend that the process hosts, if any."""
    folder: str | None = None
    """The process's current folder, if it differs from this one's."""
    setup: list[tuple[object, ...]] = field(default_factory=list)
    """The requests that each new process gets first."""
    setup_seconds: float = 30.0
    """Importing a large library may take this long, however short the timeout is."""
    timeout_flag: str = "--timeout"
    """How the user of this command sets the timeout."""
    process: Process | None = None
    _setup_answers: list[Any] | None = None
    _is_busy: bool = False

    @property
    def is_idle(self) -> bool:
        """Whether its process has started, and has answered all that it was asked."""
        return self._setup_answers is not None and not self._is_busy

    def restart(self) -> None:
        """Start a new process, without waiting for it."""
        self.stop()
        self.process = Process(self.source, self.interpreter, self.folder)
        for request in self.setup:
            self._send(request)

    def wait_until_ready(self) -> list[Any]:
        """Start a process if one is needed, and return its answers to the `setup` requests."""
        # After a request whose answer was never read, that answer would pass for the next one's.
        if self.process is None or self._is_busy:
            self.restart()
        if self._setup_answers is None:
            try:
                seconds = max(self.timeout, self.setup_seconds)
                self._setup_answers = [self._receive(seconds) for _ in self.setup]
            except BaseException:
                self.stop()
                raise
        return self._setup_answers

    def _send(self, request: tuple[object, ...]) -> None:
        assert self.process
        with suppress(ConnectionError):  # If the process is dead, `_receive` will say how it died.
            self.process.connection.send(request)

    def _receive(self, seconds: float) -> Any:
        assert self.process
        try:
            if not self.process.connection.poll(seconds):
                self.stop()
                advice = f"if it is only slow, as when it compiles, raise {self.timeout_flag}"
                raise WorkerError("timeout", f"no answer within {seconds:g} s: {advice}")
            status, payload = self.process.connection.recv()
            self._is_busy = False
        except (EOFError, ConnectionError):
            reason = self.process.cause_of_death()
            self.stop()
            raise WorkerError("crash", reason) from None
        if status != "ok":
            raise WorkerError(status, payload)
        return payload

    def send(self, *request: object) -> None:
        """Send a request without waiting. `answer` then waits for the result."""
        self.wait_until_ready()
        self._is_busy = True
        self._send(request)

    def answer(self) -> Any:
        return self._receive(self.timeout)

    def ask(self, *request: object) -> Any:
        self.send(*request)
        return self.answer()

    def stop(self) -> None:
        if self.process:
            self.process.stop()
        self.process, self._setup_answers, self._is_busy = None, None, False


class WorkerPool:
    """Workers for any number of threads. Idle ones end by themselves, as a client may vanish."""

    def __init__(self, make: Callable[[], Worker]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._is_closed = False
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._timer = threading.Timer(0, self._stop_idle)

    @contextmanager
    def worker(self) -> Iterator[Worker]:
        """Lend an idle worker, or a new one, for the block."""
        with self._lock:
            if self._is_closed:
                raise OSError("the run was stopped")
            worker = self._idle.pop() if self._idle else self._make()
            self._busy.add(worker)
            if worker.process is None:  # Started under the lock, so that `close` cannot miss it.
                worker.restart()
        try:
            yield worker
        finally:
            with self._lock:
                self._busy.remove(worker)
                self._idle.append(worker)
                self._timer.cancel()
                seconds = 0 if self._is_closed else _IDLE_SECONDS
                self._timer = threading.Timer(seconds, self._stop_idle)
                self._timer.daemon = True
                self._timer.start()

    def _stop_idle(self) -> None:
        with self._lock:
            for worker in self._idle:
                worker.stop()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._timer.cancel()
            for process in filter(None, [worker.process for worker in self._busy]):
                process.kill()
        self._stop_idle()
