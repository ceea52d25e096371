"""Start and end one worker process. worker.py sends it requests.

Importing the harness takes over a second, so each worker is forked from a server that has done that
already: fork_server.py. This module keeps one server for each Python and environment. Between
the server and each worker is a *monitor*, a process that reports the worker's pid and exit status,
and kills it when we shut our end of the monitor's socket.
"""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO

# The server is run from its text, because the commit that it serves may have another copy of it.
_PROGRAM = "import sys; exec(compile(open(sys.argv[1]).read(), sys.argv[1], 'exec'))"
_MOST_SERVERS = 4  # Each holds an imported harness in memory.
_EXIT_SECONDS = 5.0  # How long to wait for a monitor's report.


@dataclass(frozen=True)
class Interpreter:
    """The Python that workers run in."""

    python: str = sys.executable
    environment: Mapping[str, str] | None = None
    root: str = "."
    """Records name a backend's file relative to this."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Set once the harness is imported, so that a change of these needs no new import."""


class _ForkServer:
    def __init__(self, python: str, environment: Mapping[str, str]) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        self.requests, server_end = socket.socketpair()
        script = str(Path(__file__).with_name("fork_server.py"))
        with server_end:
            self.process = subprocess.Popen(
                [python, "-P", "-c", _PROGRAM, script, str(server_end.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                pass_fds=[server_end.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the harness.
            )

    def stop(self) -> None:
        """End the server. The workers that it forked live on."""
        self.process.kill()
        self.process.wait()
        self.requests.close()
        self.log.close()


_servers: dict[tuple[str, frozenset[tuple[str, str]]], _ForkServer] = {}
"""By Python and environment, with the one that was used last at the end."""
_lock = threading.Lock()


def _key_of(interpreter: Interpreter) -> tuple[str, frozenset[tuple[str, str]]]:
    environment = os.environ if interpreter.environment is None else interpreter.environment
    return interpreter.python, frozenset(environment.items())


def renew_unequal_servers(interpreters: Iterable[Interpreter]) -> None:
    """Have the next workers of these interpreters forked from new servers, unless they share one.

    A fork inherits its server's memory addresses, and with them some luck: one server's workers can
    all be a third slower at a kernel than another's. Workers of the same server share that luck,
    and new servers for each retest let it average out.
    """
    keys = set(map(_key_of, interpreters))
    if len(keys) < 2:
        return
    with _lock:
        for key in keys & _servers.keys():
            _servers.pop(key).stop()


def _fork(interpreter: Interpreter, descriptors: Sequence[int]) -> _ForkServer:
    """Ask the interpreter's server for a worker, and start that server if there is none."""
    key = _key_of(interpreter)
    with _lock:
        server = _servers.pop(key, None)
        if server and server.process.poll() is not None:
            server.stop()
            server = None
        server = _servers[key] = server or _ForkServer(interpreter.python, dict(key[1]))
        if len(_servers) > _MOST_SERVERS:
            _servers.pop(next(iter(_servers))).stop()
        with contextlib.suppress(ConnectionError):  # The first request then reports the crash.
            socket.send_fds(server.requests, [b"."], descriptors)
        return server


@atexit.register
def _stop_servers() -> None:
    while _servers:
        _servers.popitem()[1].stop()


def _last_line(log: IO[bytes]) -> str | None:
    """Give the last line within the log's last 300 bytes, which is enough for a message."""
    if log.closed:
        return None
    tail = os.pread(log.fileno(), 300, max(0, os.fstat(log.fileno()).st_size - 300))
    return next(reversed(tail.decode(errors="replace").strip().splitlines()), None)


class Process:
    """A worker process. It starts at once, and loads `source`, its backend, on first need."""

    def __init__(self, source: str, interpreter: Interpreter, folder: str | None = None) -> None:
        if sys.platform == "win32":
            raise OSError("worker processes need Linux or macOS. On Windows, use WSL")
        # Whatever a kernel prints stays out of the table, and its last line explains a crash.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        harness_end, worker_end = socket.socketpair()
        self._monitor, monitor_end = socket.socketpair()
        self.connection = Connection(harness_end.detach())
        cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else None
        request = {"source": source, "folder": folder or str(Path.cwd()), "cores": cores}
        line = json.dumps(request | {"variables": dict(interpreter.variables)}) + "\n"
        self._monitor.sendall(line.encode())
        self._monitor.settimeout(_EXIT_SECONDS)
        self._reported = b""
        """The monitor's lines: the worker's pid, and then its exit status."""
        with worker_end, monitor_end:
            descriptors = [end.fileno() for end in (worker_end, monitor_end, self._log)]
            self._server = _fork(interpreter, descriptors)

    def _from_monitor(self, line: int) -> int | None:
        """Wait for line 0, the pid, or line 1, the exit status. Return None if it does not come."""
        with contextlib.suppress(OSError):
            while self._reported.count(b"\n") <= line and (more := self._monitor.recv(64)):
                self._reported += more
        return next(map(int, self._reported.split()[line:]), None)

    @contextlib.contextmanager
    def on_core(self, core: int | None) -> Iterator[None]:
        """Pin the worker's main thread to this core during the block, where the system can."""
        pid = self._from_monitor(0)
        if core is None or pid is None or sys.platform != "linux":
            yield
            return
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, {core})
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if not self.connection.closed:
                    os.sched_setaffinity(pid, os.sched_getaffinity(0))

    def cause_of_death(self) -> str:
        """Say how the worker ended, with the last line that it printed."""
        if (code := self._from_monitor(1)) is None:
            cause = "it closed its connection" if self._reported else "Python could not start it"
        else:
            cause = f"{signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        line = _last_line(self._log if self._reported else self._server.log)
        return f"{cause}; its last output was: {line}" if line else cause

    def kill(self) -> None:
        """Have the worker killed. Unlike `stop`, this is safe while a thread awaits an answer."""
        with contextlib.suppress(OSError):
            self._monitor.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        """End the worker and every process that it started, and wait until they are gone."""
        self.kill()
        self._from_monitor(1)
        for channel in (self.connection, self._monitor, self._log):
            channel.close()
