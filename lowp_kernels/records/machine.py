"""Describes this machine for a stored run, so that only times from one machine are compared."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version

import cpuinfo
import psutil

from lowp_kernels.plugin._threads import usable_cores

_SOFTWARE = ("python", "lowp_kernels")


@cache
def describe_machine() -> dict[str, object]:
    cpu = cpuinfo.get_cpu_info()
    return {
        "name": platform.node(),
        "cpu": cpu.get("brand_raw") or platform.machine(),
        "cpu_family": cpu.get("family"),
        "cpu_model": cpu.get("model"),
        "architecture": platform.machine(),
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.system(),
        "python": platform.python_version(),
        "lowp_kernels": version("lowp-kernels"),
    }


def hardware(machine: Mapping[str, object]) -> dict[str, object]:
    """Keep the part of a description that must be equal for two times to be compared."""
    kept = {key: value for key, value in machine.items() if key not in _SOFTWARE}
    if isinstance(memory := kept.get("memory_bytes"), int):
        # The system's share of memory changes a little from boot to boot.
        kept["memory_bytes"] = round(memory / 2**30) << 30
    return kept
