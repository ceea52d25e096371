"""The requests by which a worker process runs one kernel. `KernelRunner` sends them in this order.

A subclass says where the kernel comes from: a backend in measure/serve.py, or a model that is being
checked in checking/tasks/servers.py. Every case has two inputs, which the calls take in turn.
"""

import contextlib
import pickle
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from lowp_kernels.measure.measurement import Inputs
from lowp_kernels.measure.timed_kernel import Output, TimedKernel
from lowp_kernels.measure.timer import time_control


def _running_threads() -> int:
    """Count this process's running threads. In Linux's `stat` the state follows the name's `)`."""
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has just ended.
            count += (task / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"R"
    return count


def wait_until_idle() -> None:
    """Wait for thread pools to stop spinning, as they do on cores that the next kernel needs."""
    # The times are rough choices. Only Linux shows the threads, of which this one always runs.
    if sys.platform != "linux":
        time.sleep(0.02)
        return
    deadline = time.monotonic() + 0.25
    while _running_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.0005)


class KernelServer(ABC):
    """Each public method is a request."""

    @abstractmethod
    def _take_up(
        self, case_id: str, accuracy: str, inputs: Inputs, is_guarded: bool
    ) -> TimedKernel:
        """Make the kernel that the next requests run."""

    @abstractmethod
    def _failure_of(self, error: BaseException) -> tuple[str, str]:
        """Give the status and the reason that answer a request which raised."""

    def answer(self, request: str, *arguments: object) -> tuple[str, object]:
        """Carry out a request. Give "ok" and its result, or another status and the reason."""
        try:
            return "ok", getattr(self, request)(*arguments)
        except (Exception, SystemExit) as error:
            return self._failure_of(error)

    def start(self, case_id: str, accuracy: str, inputs: Inputs) -> list[Output]:
        """Make the first call on each input."""
        self._kernel = self._take_up(case_id, accuracy, inputs, is_guarded=True)
        return self._kernel.start()

    def start_unguarded(self, case_id: str, accuracy: str, file: str) -> None:
        """Take up a case for its time alone. The file has its inputs, as a pickle."""
        inputs = pickle.loads(Path(file).read_bytes())
        self._kernel = self._take_up(case_id, accuracy, inputs, is_guarded=False)
        self._kernel.timer.first_call()  # A first call may compile, or fill tables.

    def sample(self, length: float, wants_outputs: bool) -> dict[str, object]:
        """Time calls for about `length` seconds, and give the time of one call.

        With `wants_outputs`, the answer also has the last call's outputs if those are new, and
        `control`: the time of a fixed loop, which shows how fast the machine is just now.
        """
        timer, outputs = self._kernel.timer, []
        if wants_outputs:
            outputs = self._kernel.sample(length)
        else:
            timer.sample(length)
        wait_until_idle()
        return {
            "seconds": timer.seconds,
            "outputs": outputs,
            "control": time_control() if wants_outputs else None,
            "gpu_state": timer.gpu_state and asdict(timer.gpu_state),
        }

    def peak_memory(self) -> tuple[int, ...] | None:
        """Give the fields of the kernel's `Peak`, or None if memory cannot be measured here."""
        peak = self._kernel.peak_memory()
        wait_until_idle()
        return tuple(peak) if peak else None

    def guard_against_shortcuts(self) -> None:
        self._kernel.guard_against_shortcuts()

    def finish(self) -> Mapping[str, object] | None:
        """End the case. A subclass that watches the kernel's use of files gives those files."""
        if self._kernel.is_guarded:
            self._kernel.guard_inputs()
        del self._kernel
        return None
