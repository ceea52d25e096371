"""How much memory this process may still take."""

from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    limits = [int(psutil.virtual_memory().available)]
    for name in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(name).read_text()))
        except (OSError, ValueError):
            continue  # No such controller, or "max".
    return min(limits)


def require_memory(needed: int, what: str) -> None:
    available = available_bytes()
    if needed > available:
        raise ValueError(
            f"{what} needs about {needed >> 30:,} GiB of memory, "
            f"and {available / 2**30:.1f} GiB is available"
        )
