"""The program of a worker process: it hosts one backend or an umpire, and answers on a socket.

The gate runs this program as each commit has it. So the requests, which are the methods of `_Host`,
carry only built-in types and arrays, and may be added to but not changed.
"""

import contextlib
import ctypes
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lowp_kernels.formats import Array
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.trial import InvalidKernelError, Output, Trial, offers, time_control
from lowp_kernels.measure.umpire import Umpire
from lowp_kernels.plugin._backend import UnavailableError, UnsupportedError
from lowp_kernels.plugin._discovery import load
from lowp_kernels.support.names import one_line

PROTOCOL = 1
_PR_SET_PDEATHSIG = 1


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


def _loose_modules() -> list[str]:
    """Ours are left out: a project may well keep a clone of lowp-kernels among its files."""
    modules = (m for name, m in sys.modules.copy().items() if not name.startswith("lowp_"))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    paths = (os.path.realpath(file) for file in files if isinstance(file, str) and "/" in file)
    return [path for path in paths if not re.search(r"/lib\w*/python[\d.]+t?/", path)]


class _Host(Umpire):
    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source
        self._inputs: list[Array] = []

    def protocol(self) -> int:
        return PROTOCOL

    def describe(self) -> dict[str, Any]:
        backend = load(self._source)
        return {
            "name": backend.name,
            "description": backend.description,
            "arrays": backend.arrays,
            "kernels": list(dict.fromkeys((k.op, k.accuracy) for k in backend._kernels)),
            "imports": _loose_modules(),
        }

    def kernels(self, case_id: str, accuracies: Sequence[str]) -> list[dict[str, Any]]:
        try:
            case = Case.from_id(case_id)
        except (TypeError, ValueError) as error:
            raise UnsupportedError(f"this commit has no such case: {error}") from None
        return offers(load(self._source), case, accuracies)

    def receive(self, x: Array) -> None:
        self._inputs.append(x)

    def start(self, case_id: str, accuracy: str) -> list[Output]:
        inputs, self._inputs = self._inputs, []
        self._trial = Trial(load(self._source), Case.from_id(case_id), accuracy, inputs)
        return self._trial.start()

    def sample(self) -> dict[str, Any]:
        seconds, outputs = self._trial.sample()
        _wait_until_idle()
        return {"seconds": seconds, "outputs": outputs, "control": time_control()}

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
