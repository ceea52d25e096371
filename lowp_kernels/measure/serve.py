"""The program of a worker process: it hosts one backend, and answers requests on a socket."""

import contextlib
import ctypes
import signal
import sys
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lowp_kernels.formats import Array
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.trial import InvalidKernelError, Output, Trial
from lowp_kernels.plugin._backend import Kernel, UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import load
from lowp_kernels.support.names import one_line

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Offer:
    """A loaded backend, as the harness sees it."""

    name: str
    description: str
    kernels: tuple[Kernel, ...]


def _running_threads() -> int:
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has just ended.
            count += (task / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"R"
    return count


def _wait_until_idle() -> None:
    """Thread pools spin for milliseconds after a call, on cores that the next backend needs."""
    if sys.platform != "linux":
        time.sleep(0.02)
        return
    deadline = time.monotonic() + 0.25
    while _running_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.0005)


class _Host:
    def __init__(self, source: str) -> None:
        self._source = source
        self._inputs: list[Array] = []

    def describe(self) -> Offer:
        backend = load(self._source)
        return Offer(backend.name, backend.description, tuple(backend._kernels))

    def receive(self, x: Array) -> None:
        self._inputs.append(x)

    def start(self, case: Case, accuracy: str) -> list[Output]:
        self._trial = Trial(load(self._source), case, accuracy, self._inputs)
        self._inputs.clear()
        return self._trial.start()

    def sample(self) -> tuple[float, list[Output]]:
        sample = self._trial.sample()
        _wait_until_idle()
        return sample

    def finish(self) -> None:
        self._trial.check_inputs()
        del self._trial

    def answer(self, request: str, *arguments: Any) -> tuple[str, Any]:
        """A status, and the result or the reason."""
        try:
            return "ok", getattr(self, request)(*arguments)
        except UnavailableError as error:
            return "unavailable", str(error).partition(" is unavailable: ")[2]
        except (UnsupportedError, NotImplementedError) as error:
            return "unsupported", " ".join(str(error).split()) or "not implemented"
        except InvalidKernelError as error:
            return "invalid", str(error)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self._source]
            return "error", one_line(error) + (f" (line {lines[-1]})" if lines else "")


def main(descriptor: str, source: str) -> None:
    if sys.platform == "linux":
        # Even a kernel that hangs must not outlive a harness that was killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    host = _Host(source)
    with Connection(int(descriptor)) as connection:
        try:
            while True:
                connection.send(host.answer(*connection.recv()))
        except (EOFError, ConnectionError):
            return
