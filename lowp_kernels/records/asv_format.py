"""Records to and from asv's own results, as the suite in benchmarks/ would have stored them."""

import ast
import contextlib
import json
import math
import re
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from asv.results import Results
from asv.runner import BenchmarkResult
from asv.util import UserError

from lowp_kernels.accuracy.error import UlpError
from lowp_kernels.cases.label import Label, read_label
from lowp_kernels.records.lowp_format import NewerFormatError
from lowp_kernels.records.record import INFINITE_ULP, Commit, Record, Run
from lowp_kernels.support.files import read_json, write_atomically, writing

HARDWARE = ("machine", "cpu", "arch", "num_cpu")
_THEIR_BACKEND = "asv"
_TIMING = re.compile(r"(^|\.)(time_|timeraw_|Time[A-Z_]|Timeraw[A-Z_])[^.]+$")
"""The names that asv times. Its other benchmarks are not in seconds."""
_BENCHMARKS = {
    "time_call": ("time", "seconds"),
    "track_max_ulp": ("track", "ULP"),
    "track_misrounded": ("track", "results"),
}
Key = tuple[str, str]
"""A case's id and a kernel."""


def _refuse_newer(document: Any, newest: int) -> None:
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is int and version > newest:
        raise NewerFormatError(
            f"it has asv's format {version}, and ours reads up to {newest}: upgrade lowp-kernels"
        )


def _load_converted(document: dict[str, Any]) -> Any:
    """As after `asv update`, but with the file left as it is."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "results.json")
        copy.write_text(json.dumps(document))
        Results.update(str(copy))
        return Results.load(str(copy))


def load(path: Path) -> Any:
    """asv's `Results`. Raises ValueError with the reason alone."""
    faults = UserError, AttributeError, LookupError, RecursionError, TypeError, ValueError
    try:
        results = Results.load(str(path))
    except faults:
        document, results = read_json(path), None
        if isinstance(document, dict) and "commit_hash" in document:
            _refuse_newer(document, Results.api_version)
            with contextlib.suppress(*faults):
                results = _load_converted(document)
    with contextlib.suppress(*faults):
        if results and isinstance(results.commit_hash, str) and 0 <= results.date < 2**47:
            return results
    raise ValueError("it is not a results file that asv reads")


@lru_cache(maxsize=1 << 14)
def param_text(param: str) -> str:
    """asv keeps a parameter as its repr."""
    try:
        return str(ast.literal_eval(param))
    except (SyntaxError, ValueError):
        return param


def figure_of(name: str, params: Sequence[Sequence[str]] | None) -> str | None:
    """Which of our benchmarks it is, if any. Ours are told by the ids of cases that they take."""
    figure = name.rpartition(".")[2]
    if figure in _BENCHMARKS and params and len(params) == 2:
        return figure if any(read_label(param_text(case)).op for case in params[0]) else None
    return None


def _our_values(results: Any, skip: Container[Key]) -> Iterator[tuple[str, Key, float | None]]:
    """NaN, which is left out, stands for a skip."""
    for name in results.get_all_result_keys():
        if figure := figure_of(name, params := results.get_result_params(name)):
            keys = product(*(map(param_text, column) for column in params))
            values = results.get_result_value(name, params)
            # asv writes None for a failure, but also for what --bench left out of a file that
            # has other results. So only a benchmark that has nothing else surely failed.
            has_failed = all(value is None for value in values)
            for key, value in zip(keys, values, strict=False):
                if value == value and key not in skip and (has_failed or value is not None):
                    yield figure, key, None if value is None else float(value)  # type: ignore[misc]


def _our_records(results: Any, skip: Container[Key]) -> Iterator[Record]:
    found: dict[Key, dict[str, Any]] = {}
    for figure, key, value in _our_values(results, skip):
        found.setdefault(key, {})[figure] = value
    for (case, kernel), values in found.items():
        backend, _, accuracy = kernel.partition(":")
        record = Record(read_label(case), backend, accuracy or None, is_default=not accuracy)
        if None in values.values():
            record.status, record.reason = "error", "it failed under `asv run`"
        else:
            ulp, count = (values.get(f"track_{x}", math.nan) for x in ("max_ulp", "misrounded"))
            unknown: Any = math.nan
            count = int(count) if math.isfinite(count) else unknown
            ulp = math.inf if ulp >= INFINITE_ULP else ulp
            if values.keys() != {"time_call"}:
                record.error = UlpError(ulp, unknown, count, unknown, None)
            record.samples = [values["time_call"]] if values.get("time_call", 0) > 0 else []
        yield record


def _times(values: Any) -> list[float]:
    listed = values if isinstance(values, list) else [values]
    return [float(x) for x in listed if isinstance(x, int | float) and 0 < x < 1e9]


def _their_records(results: Any) -> Iterator[Record]:
    """The project's own timings, whose error is unknown."""
    for name in filter(_TIMING.search, results.get_all_result_keys()):
        if figure_of(name, params := results.get_result_params(name) or []):
            continue
        getters = results.get_result_value, results.get_result_samples, results.get_result_stats
        version = results.benchmark_version.get(name)
        columns = product(*params), *(get(name, params) for get in getters)
        for chosen, value, samples, stats in zip(*columns, strict=True):
            if _times(value):
                label = Label(f"{name}({', '.join(chosen)})" if chosen else name)
                record = Record(label, _THEIR_BACKEND, samples=_times(samples) or _times(value))
                record.fingerprint = str(version)[:16] if version else None
                ends = _times([(stats or {}).get(key) for key in ("q_25", "q_75")])
                if len(ends) == 2 and ((stats or {}).get("repeat") or 0) > 3:
                    record.quartiles = ends[0], ends[1]
                yield record


def records_in(results: Any, skip: Container[Key] = ()) -> list[Record]:
    """A figure that asv did not measure is NaN. Raises ValueError."""
    try:
        return [*_our_records(results, skip), *_their_records(results)]
    except (AttributeError, OverflowError, TypeError):
        raise ValueError("its results are not numbers") from None


def about(commit: Commit, environment: str, machine: Any) -> dict[str, Any]:
    """A run's `commit`."""
    where = {"environment": environment, "asv_machine": {k: machine.get(k) for k in HARDWARE}}
    return {"hash": commit.hash, "date": commit.date, "subject": commit.subject, **where}


def commit_of(results: Any) -> Commit:
    return Commit(results.commit_hash, int(results.date) // 1000, "")


def run_in(results: Any) -> Run:
    """Raises ValueError."""
    given = results.params
    machine = {key: given.get(key) for key in HARDWARE} | {"timer": "asv"}
    commit = about(commit_of(results), results.env_name, given)
    return Run(machine, {}, "", records_in(results), complete=True, commit=commit)


def load_catalogue(path: Path) -> dict[str, Any]:
    """benchmarks.json, whose entries are the same in both formats. Raises ValueError."""
    document = read_json(path)
    _refuse_newer(document, 2)
    if not isinstance(document, dict) or document.pop("version", None) not in (1, 2):
        raise ValueError("it is not asv's list of benchmarks")
    if not all(isinstance(entry, dict) for entry in document.values()):
        raise ValueError("it is not asv's list of benchmarks")
    return {name: {"params": [], "version": None} | entry for name, entry in document.items()}


def load_machine(path: Path) -> dict[str, Any]:
    """machine.json. Raises ValueError with the reason alone."""
    document = read_json(path)
    if not isinstance(document, dict) or not document.keys() >= {"machine", "version"}:
        raise ValueError("it is not asv's description of a machine")
    _refuse_newer(document, 1)
    return document


def _merged(*tables: Sequence[Sequence[str]]) -> list[list[str]]:
    pairs = [table for table in tables if len(table) == 2]
    return [list(dict.fromkeys(x for table in pairs for x in table[i])) for i in (0, 1)]


def _value(record: Record, figure: str) -> float | None:
    if record.error is None:
        return None if record.failed else math.nan
    if figure == "time_call":
        return record.seconds or math.nan
    return min(getattr(record.error, figure.removeprefix("track_")), INFINITE_ULP)


def add_benchmarks(catalogue: dict[str, Any], discovered: Iterable[dict[str, Any]]) -> None:
    """Ours, as the suite has them now, with the parameters that were listed before."""
    for benchmark in discovered:
        if figure_of(name := benchmark["name"], params := benchmark["params"]):
            earlier = catalogue.get(name, {}).get("params", [])
            catalogue[name] = benchmark | {"params": _merged(params, earlier)}


def add_records(
    results: Any, catalogue: dict[str, Any], records: Mapping[Key, Record], suite: str
) -> None:
    """Keeps whatever else the results and the catalogue hold."""
    ours = {(repr(case), repr(kernel)): record for (case, kernel), record in records.items()}
    params = [[key[0] for key in ours], [key[1] for key in ours]]
    for figure, (kind, unit) in _BENCHMARKS.items():
        listed = (n for n, b in catalogue.items() if figure_of(n, b["params"]) == figure)
        name = next(listed, f"{suite}.{figure}")
        if name in catalogue and not figure_of(name, catalogue[name]["params"]):
            name = f"lowp_{name}"  # The user has one of that name.
        blank = {"name": name, "code": "", "params": [], "param_names": ["case", "kernel"]}
        benchmark = catalogue.setdefault(name, blank | {"type": kind, "unit": unit, "version": "1"})
        is_current = name in results.get_result_keys(catalogue)
        earlier = results.get_result_params(name) if is_current else []
        benchmark["params"] = _merged(benchmark["params"], earlier, params)
        # A record that lacks this figure for no fault of its kernel leaves an earlier value be.
        fresh = {
            key
            for key, record in ours.items()
            if record.status != "unavailable"
            and (kind != "time" or record.samples or not record.error)
        }
        keys, kept = list(product(*benchmark["params"])), set(product(*earlier)) - fresh
        values = [_value(ours[key], figure) if key in ours else math.nan for key in keys]
        timed = [ours[key].samples if key in ours and kind == "time" else [] for key in keys]
        samples, numbers = [x or None for x in timed], [1 if x else None for x in timed]
        results.add_result(
            benchmark,
            BenchmarkResult(values, samples, numbers, 0, "", None),
            selected_idx={index for index, key in enumerate(keys) if key not in kept},
        )


def save(results: Any, path: Path) -> None:
    """asv writes in place, and a cut file stops it from running that commit again."""
    with tempfile.TemporaryDirectory() as folder:
        with writing(path):
            results.save(folder)
        write_atomically(path, next(Path(folder).rglob("*.json")).read_text(encoding="utf-8"))


def save_document(document: Mapping[str, Any], version: int, path: Path) -> None:
    write_atomically(path, json.dumps({**document, "version": version}, indent=4, sort_keys=True))
