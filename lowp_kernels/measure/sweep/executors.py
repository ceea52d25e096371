"""Where a sweep's tasks run: on this machine's cores, or on a Dask cluster."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from lowp_kernels.measure.sweep.figures import Findings
from lowp_kernels.measure.sweep.local import Setup, SweepError, TaskRunner
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import KernelName
from lowp_kernels.plugin._threads import usable_cores
from lowp_kernels.support.names import one_line

_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 10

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

    client = None
    logging.disable()  # Its logs are tracebacks, of what the errors here say in a line.
    try:
        try:
            asyncio.run(asyncio.wait_for(_greet(address.strip()), _CONNECT_SECONDS + 1))
            client = Client(address.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise SweepError(
                f"no Dask scheduler answers at {address!r} ({one_line(error)}). "
                "Give the address that `dask scheduler` prints, as in tcp://HOST:8786"
            ) from None
        yield client
    finally:
        if client:
            with suppress(Exception):  # A lost scheduler has been reported already.
                client.close()
        logging.disable(logging.NOTSET)


def _measure_on_worker(run: str, setup: Setup, *task: Any) -> Findings:
    return _on_this_worker.setdefault(run, TaskRunner(setup)).measure(*task)


def _on_cluster(setup: Setup, client: Any) -> Executor:
    """Dask runs again whatever a lost worker had in hand."""
    executor = client.get_executor(pure=False)

    def asking(call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except Exception as error:
            raise SweepError(f"the scheduler is lost: {one_line(error)}") from None

    submit = partial(asking, executor.submit, _measure_on_worker, uuid.uuid4().hex, setup)
    threads = partial(client.nthreads, callback_timeout=_ANSWER_SECONDS)
    return Executor(str(setup.build), submit, lambda: sum(asking(threads).values()))


@contextmanager
def executor_for(
    sources: tuple[str, ...], timeout: float, client: Any, processes: int | None
) -> Iterator[Executor]:
    """On the cluster of a client from `connect`, or with none on this machine."""
    runner, count = TaskRunner(Setup(sources, timeout)), processes or usable_cores()
    with ThreadPoolExecutor(count) as threads, closing(runner.pool):
        runner.ask("protocol")
        assert runner.build
        if client:
            runner.pool.close()
            yield _on_cluster(Setup(sources, timeout, runner.build), client)
        else:
            submit: Callable[..., Any] = threads.submit
            yield Executor(runner.build, partial(submit, runner.measure), lambda: count)
