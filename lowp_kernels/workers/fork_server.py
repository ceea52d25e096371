"""The fork server: a program that imports the harness once, and forks a worker for each request.

process.py starts it, and sends it three descriptors for each worker: the worker's connection, a
channel to its monitor, and its log. The monitor is a process between the server and the worker. It
reports the worker's exit status, and ends whatever the worker started.

This runs as a script in the Python of any commit, so it needs nothing of ours but `serve.main`.
"""

import contextlib
import ctypes
import gc
import json
import mmap
import os
import random
import signal
import socket
import sys
import threading
import traceback
from typing import NoReturn

_PR_SET_CHILD_SUBREAPER = 36  # The option of Linux's prctl by which a process adopts orphans.


def _shuffle_memory() -> list[object]:
    """Allocate at random, so that forks differ in addresses, and so in speed, as processes do.

    The three parts shift malloc's heap, Python's pools of objects under 512 bytes, and the mapped
    pages. The amounts are rough. The caller must keep the result alive.
    """
    heap = [bytearray(16 * random.randrange(32, 4096)) for _ in range(8)]
    objects = [bytes(size) for size in range(0, 480, 16) for _ in range(random.randrange(64))]
    return [heap, objects, mmap.mmap(-1, mmap.PAGESIZE * random.randrange(1, 4096))]


def _work(connection: int, settings: bytes) -> NoReturn:
    """Become the worker: apply the settings, which are JSON, and answer requests."""
    request = json.loads(settings)
    os.setsid()
    os.chdir(request["folder"])
    os.environ.update(request["variables"])
    if request["cores"]:  # The harness may have other cores now than when it started this server.
        os.sched_setaffinity(0, request["cores"])
    # Every fork would otherwise draw the same random numbers.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    _padding = _shuffle_memory()

    from lowp_kernels.measure.serve import main

    # `source` is the name or the file of the backend that the worker hosts.
    main(str(connection), request["source"])
    os._exit(0)


def _kill_group(leader: int) -> None:
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(leader, signal.SIGKILL)


def _end_orphans() -> None:
    """Kill the processes that left the worker's group. Linux has made them children of this one."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for child in psutil.Process().children():
                    _kill_group(child.pid)


def _monitor(connection: int, channel: socket.socket, log: int) -> NoReturn:
    """Fork the worker, and tell the harness its pid and later its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Unlike the server, it waits for its children.
    for stream in (1, 2):
        os.dup2(log, stream)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    with channel.makefile("rb") as lines:
        settings = lines.readline()
    if not (worker := os.fork()):
        channel.close()
        _work(connection, settings)
    os.close(connection)
    with contextlib.suppress(OSError):
        channel.sendall(b"%d\n" % worker)

    def kill_when_released() -> None:
        with contextlib.suppress(OSError):
            channel.recv(1)  # It returns when the harness shuts its end, or dies.
        _kill_group(worker)

    threading.Thread(target=kill_when_released, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    _kill_group(worker)
    _end_orphans()
    channel.sendall(b"%d\n" % status)
    os._exit(0)


def run(requests: socket.socket) -> None:
    """Fork a monitor for each message on the socket, until the harness closes it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the monitors.
    with contextlib.suppress(Exception):  # Each worker then meets the same error, and reports it.
        import lowp_kernels.measure.serve  # noqa: F401
    gc.freeze()  # So that a fork's collector does not touch, and so copy, the shared pages.
    # A message is one byte that carries three descriptors.
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if not os.fork():
            try:
                requests.close()
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                connection, channel, log = descriptors
                _monitor(connection, socket.socket(fileno=channel), log)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    run(socket.socket(fileno=int(sys.argv[2])))
