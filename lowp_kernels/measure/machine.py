"""What a time was measured on."""

import platform
from importlib.metadata import version
from typing import Any

import cpuinfo
import psutil

from lowp_kernels.plugin._threads import usable_cores


def describe_machine() -> dict[str, Any]:
    cpu = cpuinfo.get_cpu_info()
    return {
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
