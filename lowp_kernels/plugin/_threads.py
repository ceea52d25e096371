"""How many threads a kernel may use."""

import os

from lowp_kernels.ops.arguments import is_integer

MAX_THREADS = 1024  # A rough limit, above the cores of any usual machine.

_limit: int | None = None


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def chosen_threads() -> int | None:
    """Give what `set_num_threads` was last given."""
    return _limit


def get_num_threads() -> int:
    """Tell how many threads a kernel may use.

    Returns:
        The limit of `set_num_threads`, or else the number of cores that this process may run on.

    Example:
        >>> get_num_threads() >= 1
        True
    """
    return _limit or usable_cores()


def set_num_threads(n: int | None) -> None:
    """Limit the threads of every later call, from any thread. Exact results do not depend on it.

    Args:
        n: From 1 to 1024, or None to use every core that this process may run on.

    Example:
        >>> set_num_threads(2)
        >>> get_num_threads()
        2
        >>> set_num_threads(None)
    """
    global _limit
    if n is not None and not is_integer(n):
        raise TypeError(f"n, the number of threads, must be an integer or None, not {n!r}")
    if n is not None and not 1 <= n <= MAX_THREADS:
        raise ValueError(f"n, the number of threads, must be from 1 to {MAX_THREADS}, not {n}")
    _limit = None if n is None else int(n)
