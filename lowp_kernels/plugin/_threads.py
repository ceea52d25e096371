"""How many threads a kernel may use."""

import os

from lowp_kernels.ops.arguments import is_integer

MAX_THREADS = 1024

_limit: int | None = None


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_num_threads() -> int:
    """The thread limit: by default, the number of cores that this process may run on."""
    return _limit or usable_cores()


def set_num_threads(n: int | None) -> None:
    """Limit every later call, from any thread, to `n` threads. None restores the default."""
    global _limit
    if n is not None and not is_integer(n):
        raise TypeError(f"n, the number of threads, must be an integer or None, not {n!r}")
    if n is not None and not 1 <= n <= MAX_THREADS:
        raise ValueError(f"n, the number of threads, must be from 1 to {MAX_THREADS}, not {n}")
    _limit = None if n is None else int(n)
