"""Records from what pytest-benchmark saves."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.records.lowp_format import FORMAT_VERSION, run_from_json
from lowp_kernels.records.record import SAMPLES, Record, Run

TEST = "test"
"""Stands for the backend in a callable's record, whose case is the test's id."""


def thin(times: Sequence[float]) -> list[float]:
    """Medians of consecutive blocks: thousands of back-to-back calls are not that many samples."""
    count = min(len(times), SAMPLES)
    blocks = (times[i * len(times) // count : (i + 1) * len(times) // count] for i in range(count))
    return [statistics.median(block) for block in blocks]


def _machine(info: Mapping[str, Any]) -> dict[str, Any]:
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


def _time_alone(name: str, stats: Mapping[str, Any]) -> Record:
    samples = thin(stats["data"]) if stats.get("data") else [stats["median"]]
    quartiles = float(stats.get("q1", 0)), float(stats.get("q3", 0))
    record = Record(Label(name), TEST, "unspecified", test=name)
    record.samples = [float(time) for time in samples if 0 < time < 1e9]
    if len(samples) == 1 and stats.get("rounds", 0) > 3 and min(quartiles) > 0:
        record.quartiles = quartiles
    return record


def _run_in(document: Mapping[str, Any]) -> Run:
    listed, plain = [], []
    for benchmark in document["benchmarks"]:
        fields, stats = benchmark.get("extra_info") or {}, benchmark["stats"]
        if fields.keys() >= {"case", "backend", "status"}:
            samples = thin(stats["data"]) if stats.get("data") else fields.get("samples")
            timing = {"samples": samples, "seconds": stats["median"]}
            listed.append({**fields, **timing, "test": benchmark.get("fullname")})
        else:
            plain.append(_time_alone(str(benchmark["fullname"]), stats))
    if not (listed or plain):
        raise ValueError("it has no benchmarks")
    machine, started = _machine(document["machine_info"]), str(document.get("datetime", ""))
    ours = run_from_json({"format": FORMAT_VERSION, "records": listed}).records
    return Run(machine, started=started, records=[*ours, *plain], complete=True)


def run_in(document: Mapping[str, Any]) -> Run:
    """A benchmark that does not use the `lowp` fixture has a time alone. Raises ValueError."""
    try:
        return _run_in(document)
    except (AttributeError, KeyError, OverflowError, TypeError):
        raise ValueError("it is not laid out as pytest-benchmark's files are") from None


def follow_tests(old: Sequence[Record], new: Sequence[Record]) -> list[Record]:
    """The old records, named as the new ones are where a test has since taken up the fixture."""
    now = {record.test: record for record in new if record.test}
    later = (one if one.error else now.get(one.test or "", one) for one in old)
    return [
        replace(one, case=to.case, backend=to.backend, accuracy=to.accuracy, threads=to.threads)
        for one, to in zip(old, later, strict=True)
    ]
