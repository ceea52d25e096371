"""Run a sweep's tasks, on this machine or on the machines of a Dask cluster.

A *task* is a numbered stretch of the sweep's inputs, which are its `Space`. A task always runs in
one of our worker processes, so that a crash spoils only one kernel. A *build* is a hash of the
backends' code and libraries, which must be the same wherever tasks run.
"""

import asyncio
import platform
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from lowp_kernels.measure.sweep.findings import Findings, KernelFindings
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import Kernels
from lowp_kernels.plugin._threads import usable_cores
from lowp_kernels.support.names import one_line
from lowp_kernels.support.status import logs_silenced
from lowp_kernels.workers.process import Interpreter
from lowp_kernels.workers.worker import Worker, WorkerError, WorkerPool

if TYPE_CHECKING:
    from distributed import Client

_LOAD_SECONDS = 300  # A backend may compile its kernels as it loads.
_CONNECT_SECONDS = 3  # Short, so that a wrong address is soon reported.
_ANSWER_SECONDS = 10  # A scheduler that is silent for this long counts as lost.


class SweepError(OSError):
    """The sweep cannot go on. What it has found so far still holds."""


class TaskRunner:
    """One machine's workers, which load the backends in `sources`. Any thread may use them."""

    def __init__(self, sources: tuple[str, ...], timeout: float, build: str = "") -> None:
        make = partial(Worker, setup=[("build", sources)], setup_seconds=_LOAD_SECONDS)
        self.pool = WorkerPool(partial(make, Interpreter(), timeout))
        self.build = build  # If this is empty, the first worker's build is taken.

    def ask(self, *request: object) -> Any:
        """Send a request to a free worker, which must have the same build as all the others."""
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

    def measure(
        self, space: Space, kernels: Kernels, task: int, is_rerun: bool = False
    ) -> Findings:
        """Run a task. After a crash or timeout, rerun each kernel alone to find which failed."""
        try:
            return self.ask("sweep", space, kernels, task)
        except WorkerError as error:
            if error.status not in ("crash", "timeout"):
                raise SweepError(f"the reference of {space.label.id} failed: {error}") from None
            if is_rerun:
                return Findings({n: KernelFindings(error.status, str(error)) for n in kernels})
        findings = Findings()
        for number, kernel in kernels.items():
            findings.add(self.measure(space, {number: kernel}, task, is_rerun=True))
        return findings


class Executor(NamedTuple):
    """A place to submit tasks to. `size` tells how many it can run at once just now."""

    build: str
    submit: Callable[[Space, Kernels, int], Future[Findings]]
    size: Callable[[], int]


async def _require_scheduler(address: str) -> None:
    """Ask what is at the address, as `Client` would wait for ever on an open but silent port."""
    from distributed import Security, rpc

    secured = Security().get_connection_args("client")  # From Dask's settings, as `Client` does.
    async with rpc(address, timeout=_CONNECT_SECONDS, connection_args=secured) as peer:
        if (kind := (await peer.identity())["type"]) != "Scheduler":
            raise ValueError(f"it is a {kind}")


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    if find_spec("distributed") is None:
        raise SweepError("--scheduler needs Dask: pip install 'lowp-kernels[dask]'")
    from distributed import Client

    with logs_silenced():
        try:
            asyncio.run(asyncio.wait_for(_require_scheduler(address.strip()), _CONNECT_SECONDS + 1))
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


_runners: dict[str, TaskRunner] = {}
"""In a Dask worker's process: the runner of each sweep command, which is kept between its tasks."""


def _measure_in_dask(command_id: str, make: Callable[[], TaskRunner], *task: Any) -> Findings:
    return _runners.setdefault(command_id, make()).measure(*task)


@contextmanager
def _reporting_a_lost_scheduler() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SweepError(f"the scheduler is lost: {one_line(error)}") from None


@contextmanager
def executor_for(
    sources: tuple[str, ...], timeout: float, client: "Client | None", processes: int | None
) -> Iterator[Executor]:
    """Give an executor on the cluster of a client from `connect`, or else on this machine."""
    runner = TaskRunner(sources, timeout)
    count = processes or usable_cores()
    with ThreadPoolExecutor(count) as threads, closing(runner.pool):
        runner.ask("protocol")  # Any request will do, to learn the build.
        if not client:
            submit: Callable[..., Future[Findings]] = threads.submit
            yield Executor(runner.build, partial(submit, runner.measure), lambda: count)
            return
        runner.pool.close()  # The local worker served only to learn the build.
        make = partial(TaskRunner, sources, timeout, runner.build)
        cluster = client.get_executor(pure=False)  # Dask reruns the tasks of a lost worker.
        submit = partial(cluster.submit, _measure_in_dask, uuid.uuid4().hex, make)
        reporting = _reporting_a_lost_scheduler()  # It serves as a decorator.
        size = reporting(lambda: sum(client.nthreads(callback_timeout=_ANSWER_SECONDS).values()))
        yield Executor(runner.build, reporting(submit), size)
