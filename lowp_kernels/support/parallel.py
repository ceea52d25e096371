"""A map over all cores, for pure Python work in a command."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_FEW, _MOST_WORKERS = 100, 8
_work: Callable[[int], Any]


def _adopt(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    gc.disable()  # It would walk the parent's whole heap, again and again.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _do(index: int) -> Any:
    return _work(index)


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
    """It forks, so only the results are pickled. That is not safe in other people's programs."""
    if len(items) < _FEW or sys.platform != "linux":
        return map(function, items)
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    context, work = multiprocessing.get_context("fork"), (lambda index: function(items[index]),)
    with ProcessPoolExecutor(workers, context, _adopt, work) as pool:
        return list(pool.map(_do, range(len(items)), chunksize=8))
