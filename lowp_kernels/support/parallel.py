"""Spread pure Python work over the cores, for commands such as `lowp report`."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Protocol, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_FEWEST_ITEMS = 100  # Fewer are done sooner than processes start.
_MOST_WORKERS = 8  # A rough choice, as is the size of a chunk below.
_work: Callable[[int], object]  # In a worker: the function from an item's index to its result.


class Mapper(Protocol):
    """A function that is called like `map`: `map` itself, or `in_parallel`."""

    def __call__(
        self, function: Callable[[_Item], _Result], items: Sequence[_Item], /
    ) -> Iterable[_Result]: ...


def _start_worker(work: Callable[[int], object]) -> None:
    global _work
    _work = work
    gc.disable()  # The collector would scan the parent's whole heap, again and again.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _work_on(index: int) -> Any:
    return _work(index)


def in_parallel(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterable[_Result]:
    """Map the function over the items in forked processes, so that only the results are pickled.

    Only our commands may call it: a fork is not safe in a user's program, which may have threads.
    """
    if len(items) < _FEWEST_ITEMS or sys.platform != "linux":
        return map(function, items)
    with ProcessPoolExecutor(
        max_workers=min(len(os.sched_getaffinity(0)), _MOST_WORKERS),
        mp_context=multiprocessing.get_context("fork"),
        initializer=_start_worker,
        initargs=(lambda index: function(items[index]),),
    ) as pool:
        return list(pool.map(_work_on, range(len(items)), chunksize=8))
