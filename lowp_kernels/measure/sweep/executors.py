"""Where a sweep's tasks run: in workers on this machine, or on those of a Dask cluster."""

import asyncio
import platform
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from lowp_kernels.measure.sweep.figures import Findings, KernelFindings
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import KernelName
from lowp_kernels.plugin._threads import usable_cores
from lowp_kernels.support.names import one_line
from lowp_kernels.support.status import logs_silenced
from lowp_kernels.workers.process import Interpreter
from lowp_kernels.workers.worker import Worker, WorkerError, WorkerPool

_LOAD_SECONDS, _CONNECT_SECONDS, _ANSWER_SECONDS = 300, 3, 10


class SweepError(OSError):
    """The sweep cannot go on. What it has found so far still holds."""


class TaskRunner:
    """Runs tasks for any thread of one machine, in workers so that a crash spoils one kernel."""

    def __init__(self, sources: tuple[str, ...], timeout: float, build: str = "") -> None:
        make = partial(Worker, setup=[("build", sources)], setup_seconds=_LOAD_SECONDS)
        self.pool, self.build = WorkerPool(partial(make, Interpreter(), timeout)), build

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
        """Run a task. After a crash or timeout, rerun each kernel alone to find which failed."""
        found = Findings()
        for group in (kernels, *({number: kernel} for number, kernel in kernels.items())):
            try:
                found.add(self.ask("sweep", space, group, task))
                if group is kernels:
                    break
            except WorkerError as error:
                if error.status not in ("crash", "timeout"):
                    raise SweepError(f"the reference of {space.label.id} failed: {error}") from None
                if group is not kernels:
                    found.kernels[next(iter(group))] = KernelFindings(error.status, str(error))
        return found


_on_this_worker: dict[str, TaskRunner] = {}


@dataclass(frozen=True)
class Executor:
    build: str
    submit: Callable[[Space, Mapping[int, KernelName], int], Future[Findings]]
    size: Callable[[], int]
    """How many tasks it can run at once just now."""


async def _greet(address: str) -> None:
    """`Client` would wait for ever on a port that is open but silent."""
    from distributed import Security, rpc

    secured = Security().get_connection_args("client")  # From Dask's settings, as `Client` does.
    async with rpc(address, timeout=_CONNECT_SECONDS, connection_args=secured) as peer:
        if (kind := (await peer.identity())["type"]) != "Scheduler":
            raise ValueError(f"it is a {kind}")


@contextmanager
def connect(address: str) -> Iterator[Any]:
    if find_spec("distributed") is None:
        raise SweepError("--scheduler needs Dask: pip install 'lowp-kernels[dask]'")
    from distributed import Client

    with logs_silenced():
        try:
            asyncio.run(asyncio.wait_for(_greet(address.strip()), _CONNECT_SECONDS + 1))
            client = Client(address.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise SweepError(
                f"no Dask scheduler answers at {address!r} ({one_line(error)}). "
                "Give the address that `dask scheduler` prints, as in tcp://HOST:8786"
            ) from None
        try:
            yield client
        finally:
            with suppress(Exception):  # A lost scheduler has been reported already.
                client.close()


def _measure_on_worker(run: str, setup: tuple[Any, ...], *task: Any) -> Findings:
    return _on_this_worker.setdefault(run, TaskRunner(*setup)).measure(*task)


def _on_cluster(setup: tuple[Any, ...], client: Any) -> Executor:
    """Dask runs again whatever a lost worker had in hand."""
    executor = client.get_executor(pure=False)

    def asking(call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except Exception as error:
            raise SweepError(f"the scheduler is lost: {one_line(error)}") from None

    submit = partial(asking, executor.submit, _measure_on_worker, uuid.uuid4().hex, setup)
    threads = partial(client.nthreads, callback_timeout=_ANSWER_SECONDS)
    return Executor(setup[-1], submit, lambda: sum(asking(threads).values()))


@contextmanager
def executor_for(
    sources: tuple[str, ...], timeout: float, client: Any, processes: int | None
) -> Iterator[Executor]:
    """On the cluster of a client from `connect`, or with none on this machine."""
    runner, count = TaskRunner(sources, timeout), processes or usable_cores()
    with ThreadPoolExecutor(count) as threads, closing(runner.pool):
        runner.ask("protocol")
        if client:
            runner.pool.close()
            yield _on_cluster((sources, timeout, runner.build), client)
        else:
            submit: Callable[..., Any] = threads.submit
            yield Executor(runner.build, partial(submit, runner.measure), lambda: count)
