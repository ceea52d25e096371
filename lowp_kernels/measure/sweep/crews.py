"""Where a sweep's tasks run: on this machine's cores, or on a Dask cluster."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from lowp_kernels.measure.sweep.figures import Findings
from lowp_kernels.measure.sweep.hosts import Hosts, Setup, SweepError
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import Entrant
from lowp_kernels.support.names import one_line

_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 10

_on_this_worker: dict[str, Hosts] = {}


@dataclass(frozen=True)
class Crew:
    build: str
    submit: Callable[[Space, Mapping[int, Entrant], int], Future[Findings]]
    size: Callable[[], int]
    """How many tasks it can run at once just now."""


@contextmanager
def local_crew(setup: Setup, processes: int) -> Iterator[Crew]:
    hosts = Hosts(setup)
    with ThreadPoolExecutor(processes) as threads:
        try:
            hosts.ask("protocol")
            assert hosts.build
            submit: Callable[..., Any] = threads.submit
            yield Crew(hosts.build, partial(submit, hosts.measure), lambda: processes)
        finally:
            hosts.close()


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
    return _on_this_worker.setdefault(run, Hosts(setup)).measure(*task)


@contextmanager
def cluster_crew(setup: Setup, client: Any) -> Iterator[Crew]:
    """Dask runs again whatever a lost worker had in hand."""
    with local_crew(setup, 1) as here:
        setup = Setup(setup.sources, setup.timeout, here.build)
    executor = client.get_executor(pure=False)

    def asking(call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except Exception as error:
            raise SweepError(f"the scheduler is lost: {one_line(error)}") from None

    submit = partial(asking, executor.submit, _measure_on_worker, uuid.uuid4().hex, setup)
    threads = partial(client.nthreads, callback_timeout=_ANSWER_SECONDS)
    yield Crew(here.build, submit, lambda: sum(asking(threads).values()))
