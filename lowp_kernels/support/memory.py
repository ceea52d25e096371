"""How much memory this process may still take."""

import math
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    import psutil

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


def require_room_for(shape: tuple[int, ...], item_size: int, argument: str) -> None:
    """Refuse a result that cannot fit. Asking the system is slow, so small ones pass unasked."""
    needed = math.prod(shape[1:]) * max(shape[0], 1) * item_size
    if needed > 1 << 28:
        require_memory(needed, f"the result of shape {shape}, from {argument},")
