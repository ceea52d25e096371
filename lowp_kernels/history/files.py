"""Results files as users bring them: ours, and pytest-benchmark's."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lowp_kernels.measure.contestant import ROUNDS
from lowp_kernels.measure.record import Run
from lowp_kernels.measure.run_json import FORMAT_VERSION, NewerFormatError, run_from_json
from lowp_kernels.support.files import read_text


def thin(times: Sequence[float]) -> list[float]:
    """Medians of consecutive blocks: thousands of back-to-back calls are not that many samples."""
    count = min(len(times), ROUNDS)
    blocks = (times[i * len(times) // count : (i + 1) * len(times) // count] for i in range(count))
    return [statistics.median(block) for block in blocks]


def pytest_machine(info: Mapping[str, Any]) -> dict[str, Any]:
    cpu = info.get("cpu") or {}
    return {
        "name": info.get("node"),
        "cpu": cpu.get("brand_raw"),
        "architecture": info.get("machine"),
        "cores": cpu.get("count"),
        "system": info.get("system"),
        # It times in another way, so its times are no more comparable than another machine's.
        "timer": "pytest-benchmark",
    }


def _from_pytest(document: Mapping[str, Any]) -> Run:
    listed = []
    for benchmark in document["benchmarks"]:
        fields, stats = benchmark.get("extra_info") or {}, benchmark["stats"]
        if "case" in fields:
            samples = thin(stats["data"]) if stats.get("data") else fields.get("samples")
            listed.append({**fields, "samples": samples, "seconds": stats["median"]})
    if not listed:
        raise ValueError("none of its benchmarks has error figures in its extra_info")
    machine, started = pytest_machine(document["machine_info"]), str(document.get("datetime", ""))
    return run_from_json(
        {"format": FORMAT_VERSION, "machine": machine, "started": started, "records": listed}
    )


def parse_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if not text.strip():
            raise ValueError("it is empty") from None
        cause = "cut short or damaged" if text.lstrip().startswith("{") else "not JSON"
        raise ValueError(f"it is {cause} (line {error.lineno}, column {error.colno})") from None
    except RecursionError:
        raise ValueError("it is not a results file: it nests too deeply") from None


def parse_run(path: Path) -> Run:
    """Raises ValueError with the reason alone."""
    document = parse_json(path)
    keys = document.keys() if isinstance(document, dict) else set()
    if "result_columns" in keys:
        raise ValueError("it is one of asv's results: give the whole folder to `lowp report`")
    if "format" in keys or not keys >= {"benchmarks", "machine_info"}:
        return run_from_json(document)
    try:
        return _from_pytest(document)
    except (AttributeError, KeyError, TypeError):
        raise ValueError("it is not laid out as pytest-benchmark's files are") from None


def read_run(path: Path) -> Run:
    """Raises ValueError or OSError that names the file."""
    try:
        return parse_run(path)
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        kind = NewerFormatError if isinstance(error, NewerFormatError) else ValueError
        raise kind(f"cannot read {path}: {error}") from None
