"""Converts records to and from the results of asv (airspeed velocity), a benchmark runner.

`lowp init` writes a *suite*, a class of three asv benchmarks, one for each of `FIGURES`. The two
parameters of each are a case's id and a kernel. Records are stored as that suite would store them.
Here the *catalogue* is asv's list of benchmarks, benchmarks.json, and not an op's cases.
"""

import ast
import contextlib
import json
import math
import re
import shutil
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from asv.environment import Environment
from asv.results import Results
from asv.runner import BenchmarkResult
from asv.util import UserError

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.cases.label import Label, read_label
from lowp_kernels.records.lowp_format import NewerFormatError
from lowp_kernels.records.pytest_format import TEST
from lowp_kernels.records.record import INFINITE_ULP, Commit, Record, Run
from lowp_kernels.support.files import read_json, write_atomically, writing

HARDWARE = ("machine", "cpu", "arch", "num_cpu")
"""The keys of asv's description of a machine that tell one machine from another."""
CATALOGUE_VERSION = 2
_TIMING = re.compile(r"(^|\.)(time_|timeraw_|Time[A-Z_]|Timeraw[A-Z_])[^.]+$")
"""The names that asv times. Its other benchmarks are not in seconds."""
FIGURES = {
    "time_call": ("time", "seconds"),
    "track_max_ulp": ("track", "ULP"),
    "track_misrounded": ("track", "results"),
}
"""Our benchmarks, each with its type and unit in asv."""
Key = tuple[str, str]
"""A case's id and a kernel."""
AsvMachine = dict[str, str]


class Benchmark(TypedDict):
    """The keys that we use of an entry in asv's catalogue, benchmarks.json."""

    name: str
    params: list[list[str]]
    """The values of each parameter, as their reprs."""
    version: str | None
    sources: NotRequired[dict[str, str]]
    """The backend's name or file, for each kernel of ours."""


def _refuse_newer(document: object, newest: int) -> None:
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is int and version > newest:
        raise NewerFormatError(
            f"it has asv's format {version}, and ours reads up to {newest}: upgrade lowp-kernels"
        )


def load(path: Path) -> Results:
    """Load one commit's results, in any of asv's formats. Raises ValueError with the reason."""
    faults = UserError, AttributeError, LookupError, RecursionError, TypeError, ValueError
    results = None
    try:
        results = Results.load(str(path))
    except faults:
        document = read_json(path)
        if isinstance(document, dict) and "commit_hash" in document:
            _refuse_newer(document, Results.api_version)
            with contextlib.suppress(*faults), tempfile.TemporaryDirectory() as folder:
                copy = shutil.copyfile(path, f"{folder}/results.json")
                Results.update(copy)  # As `asv update` does, which would change the user's file.
                results = Results.load(copy)
    with contextlib.suppress(*faults):
        # The date is in milliseconds, and 2**47 of them end before `datetime`'s last year.
        if results and isinstance(results.commit_hash, str) and 0 <= results.date < 2**47:
            return results
    raise ValueError("it is not a results file that asv reads")


@lru_cache(maxsize=1 << 14)
def param_text(param: str) -> str:
    """Give the text of a parameter, which asv keeps as its repr."""
    try:
        return str(ast.literal_eval(param))
    except (SyntaxError, ValueError):
        return param


def figure_of(name: str, params: Sequence[Sequence[str]] | None) -> str | None:
    """Say which of our three benchmarks this is. One that takes no case's id is not ours."""
    figure = name.rpartition(".")[2]
    if figure in FIGURES and params and len(params) == 2:
        has_ids = any(read_label(param_text(case)).op for case in params[0])
        return figure if has_ids or repr(TEST) in params[1] else None
    return None


def _is_number(value: float | None) -> bool:
    """Say whether a result was measured. asv has NaN for a skip, and None for a failure."""
    return value is not None and not math.isnan(value)


def _our_records(results: Results, skip: Container[Key]) -> Iterator[Record]:
    figures: dict[Key, dict[str, float | None]] = {}
    for name in results.get_all_result_keys():
        if figure := figure_of(name, params := results.get_result_params(name)):
            values = results.get_result_value(name, params)
            # asv also writes None for what --bench left out of a file that has other results. So
            # None counts as a failure only if the benchmark has no other value.
            has_failed = all(value is None for value in values)
            keys = product(map(param_text, params[0]), map(param_text, params[1]))
            for key, value in zip(keys, values, strict=False):
                if key not in skip and (has_failed or _is_number(value)):
                    figures.setdefault(key, {})[figure] = value
    return (_our_record(key, values) for key, values in figures.items())


def _our_record(key: Key, figures: Mapping[str, Any]) -> Record:
    """Make a record from the values that our benchmarks have for one kernel and case."""
    backend, _, accuracy = key[1].partition(":")
    record = Record(read_label(key[0]), backend, accuracy or None, is_default=not accuracy)
    if None in figures.values():
        record.clear("error", "it failed under `asv run`")
        return record
    if figures.keys() != {"time_call"}:
        unknown: Any = math.nan  # Typed as Any, since it also stands for unknown counts.
        ulp = float(figures.get("track_max_ulp", unknown))
        count = figures.get("track_misrounded", unknown)
        count = int(count) if math.isfinite(count) else unknown
        ulp = math.inf if ulp >= INFINITE_ULP else ulp
        # asv keeps no scaled_ulp, special_mismatches or worst_index, which are the other three.
        record.error = ErrorFigures(ulp, unknown, count, unknown, None)
    record.samples = _times(figures.get("time_call"))
    return record


def _times(values: object) -> list[float]:
    """Keep, of one value or a list, the times that a `Record` accepts: up to 1e9 seconds."""
    listed = values if isinstance(values, list) else [values]
    return [float(x) for x in listed if isinstance(x, int | float) and 0 < x < 1e9]


def _other_records(results: Results) -> Iterator[Record]:
    """Yield the timings of the project's other benchmarks, whose error is unknown."""
    for name in filter(_TIMING.search, results.get_all_result_keys()):
        if figure_of(name, params := results.get_result_params(name) or []):
            continue
        getters = results.get_result_value, results.get_result_samples, results.get_result_stats
        version = results.benchmark_version.get(name)
        columns = product(*params), *(get(name, params) for get in getters)
        for chosen, value, samples, stats in zip(*columns, strict=True):
            if _times(value):
                label = Label(f"{name}({', '.join(chosen)})" if chosen else name)
                record = Record(label, "asv", samples=_times(samples) or _times(value))
                # The version changes with the benchmark's code, so it serves as a fingerprint.
                record.fingerprint = str(version)[:16] if version else None
                ends = _times([(stats or {}).get(key) for key in ("q_25", "q_75")])
                if len(ends) == 2 and (stats.get("repeat") or 0) > 3:  # Fewer give no quartiles.
                    record.quartiles = ends[0], ends[1]
                yield record


def records_in(results: Results, skip: Container[Key] = ()) -> list[Record]:
    """Convert results to records, in which an unmeasured figure is NaN. Raises ValueError."""
    try:
        return [*_our_records(results, skip), *_other_records(results)]
    except (AttributeError, OverflowError, TypeError):
        raise ValueError("its results are not numbers") from None


def about(commit: Commit, environment: str, machine: AsvMachine) -> dict[str, object]:
    """Say what was measured and where, as the field `commit` of a run does."""
    where = {"environment": environment, "asv_machine": {k: machine.get(k) for k in HARDWARE}}
    return {"hash": commit.hash, "date": commit.date, "subject": commit.subject, **where}


def commit_of(results: Results) -> Commit:
    return Commit(results.commit_hash, int(results.date) // 1000, "")


def run_in(results: Results) -> Run:
    """Convert results to a run. Raises ValueError."""
    machine = {key: results.params.get(key) for key in HARDWARE} | {"timer": "asv"}
    commit = about(commit_of(results), results.env_name, results.params)
    return Run(machine, {}, "", records_in(results), complete=True, commit=commit)


def blank_results(commit: Commit, env: Environment, machine: AsvMachine) -> Results:
    params = {**machine, "python": env.python, **env.requirements}
    date = commit.date * 1000
    return Results(params, env.requirements, commit.hash, date, env.python, env.name, env.env_vars)


def load_catalogue(path: Path) -> dict[str, Benchmark]:
    """Load benchmarks.json, whose entries are alike in asv's versions. Raises ValueError."""
    document = read_json(path)
    _refuse_newer(document, CATALOGUE_VERSION)
    is_versioned = isinstance(document, dict) and document.pop("version", None) in (1, 2)
    if not (is_versioned and all(isinstance(entry, dict) for entry in document.values())):
        raise ValueError("it is not asv's list of benchmarks")
    return {name: {"params": [], "version": None} | entry for name, entry in document.items()}


def load_machine(path: Path) -> AsvMachine:
    """Load machine.json. Raises ValueError with the reason alone."""
    document = read_json(path)
    if not isinstance(document, dict) or not document.keys() >= {"machine", "version"}:
        raise ValueError("it is not asv's description of a machine")
    _refuse_newer(document, 1)
    return document


def merged_params(*params: Sequence[Sequence[str]]) -> list[list[str]]:
    """Join the lists of cases, and those of kernels, without repeats."""
    pairs = [pair for pair in params if len(pair) == 2]
    return [list(dict.fromkeys(x for pair in pairs for x in pair[i])) for i in (0, 1)]


def add_benchmarks(catalogue: dict[str, Benchmark], discovered: Iterable[Benchmark]) -> None:
    """List our benchmarks as the suite has them now, and keep the parameters listed before."""
    for benchmark in discovered:
        if figure_of(name := benchmark["name"], benchmark["params"]):
            earlier = catalogue[name]["params"] if name in catalogue else []
            catalogue[name] = {**benchmark, "params": merged_params(benchmark["params"], earlier)}


def benchmark_for(
    figure: str, results: Results, catalogue: dict[str, Benchmark], suite: str
) -> Benchmark:
    """Find our benchmark of this figure in the catalogue, or add it under a name that is free."""
    listed = {name: benchmark["params"] for name, benchmark in catalogue.items()}
    stored = {name: results.get_result_params(name) for name in results.get_all_result_keys()}
    ours = (name for name, params in listed.items() if figure_of(name, params) == figure)
    name = next(ours, f"{suite}.{figure}")
    if any(name in params and not figure_of(name, params[name]) for params in (listed, stored)):
        name = f"lowp_{name}"
    kind, unit = FIGURES[figure]
    blank = {"name": name, "code": "", "params": [], "param_names": ["case", "kernel"]}
    details = {"type": kind, "unit": unit, "version": "1"}
    return catalogue.setdefault(name, cast(Benchmark, blank | details))


def _value(record: Record, figure: str) -> float | None:
    """Give a record's figure as asv stores it: None for a failure, and NaN if not measured."""
    if record.error is None:
        return None if record.failed else math.nan
    if figure == "time_call":
        return record.seconds or math.nan
    return min(getattr(record.error, figure.removeprefix("track_")), INFINITE_ULP)


def _measured_first(
    params: list[list[str]], values: Mapping[tuple[str, ...], float | None]
) -> list[list[str]]:
    """Move the kernels that have a value to the front, and then the first one's cases.

    A graph of `asv publish` opens on the first kernel and the first few cases, measured or not.
    """
    measured = {cell for cell, value in values.items() if _is_number(value)}
    measured_kernels = {kernel for _, kernel in measured}
    kernels = sorted(params[1], key=lambda kernel: kernel not in measured_kernels)
    return [sorted(params[0], key=lambda case: (case, kernels[0]) not in measured), kernels]


def add_records(
    results: Results, benchmark: Benchmark, records: Mapping[Key, Record], fresh: Container[Key]
) -> bool:
    """Put records into one benchmark's results, and say whether that changed any.

    A figure that is there already may be from `asv run`. So it is replaced only by a number from a
    `fresh` record, one that has just been measured. A failure replaces none: our own file has the
    failure, and this file may be the figure's only copy. Gives `benchmark` the new parameters too.
    """
    name = benchmark["name"]
    figure = name.rpartition(".")[2]
    params = [[repr(case) for case, _ in records], [repr(kernel) for _, kernel in records]]
    earlier, stored = [], {}
    if name in results.get_all_result_keys():
        earlier = results.get_result_params(name)
        stored = dict(zip(product(*earlier), results.get_result_value(name, earlier), strict=True))

    changes = {}
    for (key, record), cell in zip(records.items(), zip(*params, strict=True), strict=True):
        old, new = stored.get(cell, math.nan), _value(record, figure)
        is_measured = _is_number(new) and (key in fresh or not _is_number(old))
        is_new_failure = new is None and old is not None and not _is_number(old)
        if is_measured or is_new_failure or cell not in stored:
            changes[cell] = record
    updated = stored | {cell: _value(record, figure) for cell, record in changes.items()}
    listed = merged_params(benchmark["params"], earlier, params)
    benchmark["params"] = _measured_first(listed, updated)
    if not changes:
        return False

    cells = list(product(*benchmark["params"]))
    values = [_value(changes[cell], figure) if cell in changes else math.nan for cell in cells]
    timed = changes if figure == "time_call" else {}
    samples = [timed[cell].samples or None if cell in timed else None for cell in cells]
    numbers = [1 if times else None for times in samples]
    # asv drops the stored results if their version differs. It drops their samples unless
    # `record_samples` is set, so that is set if there are any. Ours are in our own file already.
    results.benchmark_version[name] = benchmark["version"]
    results.add_result(
        benchmark,
        # After the calls per sample come the exit status, stderr and the profile.
        BenchmarkResult(values, samples, numbers, 0, "", None),
        duration=results.duration.get(name),
        record_samples=bool(stored) and any(results.get_result_samples(name, earlier)),
        selected_idx={i for i, cell in enumerate(cells) if cell in changes or cell not in stored},
    )
    return True


def save(results: Results, path: Path) -> None:
    """Save results atomically, as asv writes in place and cannot run with a file cut short."""
    with tempfile.TemporaryDirectory() as folder:
        with writing(path):
            results.save(folder)
        write_atomically(path, next(Path(folder).rglob("*.json")).read_text(encoding="utf-8"))


def save_document(document: Mapping[str, object], version: int, path: Path) -> None:
    write_atomically(path, json.dumps({**document, "version": version}, indent=4, sort_keys=True))
