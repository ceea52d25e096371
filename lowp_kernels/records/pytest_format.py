"""Converts the JSON that pytest-benchmark saves to records."""

import re
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from lowp_kernels.cases.label import Label
from lowp_kernels.records.lowp_format import FORMAT_VERSION, run_from_json
from lowp_kernels.records.record import SAMPLES, Record, Run

TEST = "test"
"""The backend in the record of a test that times a plain function. Its case is the test's id."""
SAVED_RUN = "[0-9][0-9][0-9][0-9]_"
"""A pattern for the start of a saved run's file name. Each Python has a folder of them."""


@dataclass
class SavedRun(Run):
    """A run that pytest-benchmark saved, with what it noted of the code and of Python."""

    commit_hash: str = ""
    """Empty for a run outside a repository."""
    commit_date: int = 0
    has_edits: bool = False
    """Whether a tracked file had uncommitted changes."""
    python: str = ""
    """As "CPython 3.11". Times from two Pythons are not compared."""


def thin(times: Sequence[float]) -> list[float]:
    """Reduce times to the medians of a few blocks, as back-to-back calls are not independent."""
    count = min(len(times), SAMPLES)
    blocks = (times[i * len(times) // count : (i + 1) * len(times) // count] for i in range(count))
    return [statistics.median(block) for block in blocks]


def _machine(info: Mapping[str, Any]) -> dict[str, object]:
    cpu = info.get("cpu") or {}
    return {
        "name": info.get("node"),
        "cpu": cpu.get("brand_raw"),
        "architecture": info.get("machine"),
        "cores": cpu.get("count"),
        "system": info.get("system"),
        # pytest-benchmark times differently from us, so this key makes it another machine.
        "timer": "pytest-benchmark",
    }


def _time_alone(name: str, stats: Mapping[str, Any]) -> Record:
    """Make the record of a test that has a time, but no error and no promise of accuracy."""
    samples = thin(stats["data"]) if stats.get("data") else [stats["median"]]
    quartiles = float(stats.get("q1", 0)), float(stats.get("q3", 0))
    record = Record(Label(name), TEST, "unspecified", test=name)
    # A `Record` accepts no time outside this range of seconds.
    record.samples = [float(time) for time in samples if 0 < time < 1e9]
    # With only a median, the quartiles give the spread, if there were four rounds or more.
    if len(samples) == 1 and stats.get("rounds", 0) > 3 and min(quartiles) > 0:
        record.quartiles = quartiles
    return record


def _blank_run(document: Mapping[str, Any]) -> SavedRun:
    """Read all of a saved run but its records."""
    machine, commit = document["machine_info"], document.get("commit_info") or {}
    run = SavedRun(_machine(machine), started=str(document.get("datetime", "")), complete=True)
    version = ".".join(str(machine.get("python_version", "")).split(".")[:2])
    run.python = f"{machine.get('python_implementation', '')} {version}".strip()
    # In place of a hash there may be "unversioned" or "unknown".
    if re.fullmatch("[0-9a-f]{40,64}", str(commit.get("id"))):
        run.commit_hash, run.has_edits = commit["id"], bool(commit.get("dirty"))
        with suppress(ValueError):
            date = datetime.fromisoformat(str(commit.get("author_time") or commit.get("time")))
            run.commit_date = int(date.timestamp())
    return run


def run_in(document: Mapping[str, Any]) -> SavedRun:
    """Convert a saved run. A test without the `lowp` fixture has only a time. Raises ValueError."""
    with_error, time_only = [], []
    try:
        for benchmark in document["benchmarks"]:
            fields, stats = benchmark.get("extra_info") or {}, benchmark["stats"]
            if fields.keys() >= {"case", "backend", "status"}:
                samples = thin(stats["data"]) if stats.get("data") else fields.get("samples")
                timing = {"samples": samples, "seconds": stats["median"]}
                with_error.append({**fields, **timing, "test": benchmark.get("fullname")})
            else:
                time_only.append(_time_alone(str(benchmark["fullname"]), stats))
        run = _blank_run(document)
    except (AttributeError, KeyError, OverflowError, TypeError):
        raise ValueError("it is not laid out as pytest-benchmark's files are") from None
    if not (with_error or time_only):
        raise ValueError("it has no benchmarks")
    records = run_from_json({"format": FORMAT_VERSION, "records": with_error}).records + time_only
    return replace(run, records=records)


def follow_tests(old: Sequence[Record], new: Sequence[Record]) -> list[Record]:
    """Rename the old records of tests that have since taken up the `lowp` fixture.

    Such a record has no error, and is named by its test. It takes the new one's case and kernel.
    """
    by_test = {record.test: record for record in new if record.test}

    def renamed(record: Record) -> Record:
        to = record if record.error else by_test.get(record.test or "", record)
        return replace(
            record, case=to.case, backend=to.backend, accuracy=to.accuracy, threads=to.threads
        )

    return list(map(renamed, old))
