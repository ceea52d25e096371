"""The harness's handle on a worker process."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

_PROGRAM = "import sys; from lowp_kernels.measure.serve import main; main(*sys.argv[1:])"


class KernelError(Exception):
    """A request failed. `status` is the record's."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Site:
    """The Python that workers run in."""

    python: str = sys.executable
    environment: Mapping[str, str] | None = None
    root: str = "."
    """Records name a backend's file relative to this."""


class Worker:
    """The process starts at once, and loads the backend at the first request that needs it."""

    def __init__(self, source: str, site: Site) -> None:
        # Whatever a kernel prints stays out of the table, and its last line explains a crash.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        with theirs:
            self._process = subprocess.Popen(
                [site.python, "-P", "-c", _PROGRAM, str(theirs.fileno()), source],
                env=site.environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                # Ctrl-C reaches only the harness, which then ends the worker's whole group.
                start_new_session=True,
            )

    @property
    def stopped(self) -> bool:
        return self._connection.closed

    def send(self, request: str, *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The answer tells how it died.
            self._connection.send((request, *arguments))

    def answer(self, timeout: float) -> Any:
        try:
            if not self._connection.poll(timeout):
                self.stop()
                raise KernelError("timeout", f"no answer within {timeout:g} s")
            status, payload = self._connection.recv()
        except (EOFError, ConnectionError):
            reason = self._cause_of_death()
            self.stop()
            raise KernelError("crash", reason) from None
        if status != "ok":
            raise KernelError(status, payload)
        return payload

    def ask(self, timeout: float, request: str, *arguments: Any) -> Any:
        self.send(request, *arguments)
        return self.answer(timeout)

    def _cause_of_death(self) -> str:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "it closed its connection"
        cause = f"{signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 300))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{cause}; its last output was: {lines[-1]}" if lines else cause

    def kill(self) -> None:
        """Unlike `stop`, this is safe while another thread waits for an answer."""
        if not self.stopped:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        if self.stopped:
            return
        self.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()
