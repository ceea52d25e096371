"""Refuse work that needs more memory than is free, before the system kills the process for it."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

from lowp_kernels.support.names import format_bytes

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ALWAYS_FITS = 1 << 28  # Bytes. Asking the system is slow, so a smaller result passes unasked.


def available_bytes() -> int:
    """Return the machine's free memory, or its container's limit if that is less."""
    import psutil

    limits = [int(psutil.virtual_memory().available)]
    for name in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(name).read_text()))
        except (OSError, ValueError):
            continue  # No such controller, or "max".
    return min(limits)


def _process_limits() -> Iterator[tuple[int, str]]:
    """Yield the bytes that each `ulimit` on memory leaves this process, and words that name it."""
    if sys.platform == "win32":
        return
    import resource

    import psutil

    used = psutil.Process().memory_info()
    for kind, taken, flag in (
        (resource.RLIMIT_AS, used.vms, "-v"),
        (resource.RLIMIT_DATA, getattr(used, "data", 0), "-d"),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield max(limit - taken, 0), f" under `ulimit {flag}`"


def require_memory(needed: int, what: str, *, in_one_process: int | None = None) -> None:
    """Raise ValueError, with a message about `what`, unless `needed` bytes are free.

    If several processes need them between them, `in_one_process` is the largest share.
    """
    limits = [(in_one_process or needed, *limit) for limit in _process_limits()]
    for wanted, available, cause in (*limits, (needed, available_bytes(), "")):
        if wanted > available:
            raise ValueError(
                f"{what} needs about {format_bytes(wanted)} of memory, "
                f"and {format_bytes(available)} is available{cause}"
            )


def require_room_for(shape: tuple[int, ...], item_size: int, argument: str) -> None:
    """Raise ValueError if a result of this shape, which `argument` asked for, cannot fit."""
    # The shape needs a first axis, the batch. An empty batch counts as one item.
    needed = math.prod(shape[1:]) * max(shape[0], 1) * item_size
    if needed > _ALWAYS_FITS:
        require_memory(needed, f"the result of shape {shape}, from {argument},")
