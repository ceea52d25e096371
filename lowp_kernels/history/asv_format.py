"""Records to and from asv's own results, as the suite in benchmarks/ would have stored them."""

import ast
import json
import math
import tempfile
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from asv.results import Results
from asv.runner import BenchmarkResult
from asv.util import UserError

from lowp_kernels.history.files import parse_json
from lowp_kernels.measure.label import read_label
from lowp_kernels.measure.record import Record
from lowp_kernels.measure.run_json import NewerFormatError
from lowp_kernels.measure.suite import INFINITE_ULP
from lowp_kernels.ops.error import UlpError
from lowp_kernels.support.files import write_atomically

_SUITE = "kernels.Kernels"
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


def load(path: Path) -> Any:
    """asv's `Results`. Raises ValueError with the reason alone."""
    try:
        results = Results.load(str(path))
        if isinstance(results.commit_hash, str) and 0 <= results.date < 2**47:
            return results
    except (UserError, AttributeError, IndexError, TypeError, ValueError):
        document = parse_json(path)
        if isinstance(document, dict) and "commit_hash" in document:
            _refuse_newer(document, Results.api_version)
    raise ValueError("it is not a results file that asv reads")


@lru_cache(maxsize=1 << 14)
def _text(param: str) -> str:
    """asv keeps a parameter as its repr."""
    try:
        return str(ast.literal_eval(param))
    except (SyntaxError, ValueError):
        return param


def _values(results: Any, skip: Container[Key]) -> Iterator[tuple[str, Key, float | None]]:
    """None stands for a failure, and NaN, which is left out, for a skip."""
    for name in results.get_all_result_keys():
        figure, params = name.rpartition(".")[2], results.get_result_params(name)
        if figure in _BENCHMARKS and len(params or ()) == 2:
            keys = product(*(map(_text, column) for column in params))
            for key, value in zip(keys, results.get_result_value(name, params), strict=False):
                if value == value and key not in skip:
                    yield figure, key, None if value is None else float(value)  # type: ignore[misc]


def records_in(results: Any, skip: Container[Key] = ()) -> list[Record]:
    """A figure that asv did not measure is NaN. Raises ValueError."""
    found: dict[Key, dict[str, Any]] = {}
    try:
        for figure, key, value in _values(results, skip):
            found.setdefault(key, {})[figure] = value
    except TypeError:
        raise ValueError("its results are not numbers") from None
    records = []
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
            record.error = UlpError(ulp, unknown, count, unknown, None)
            record.samples = [values["time_call"]] if values.get("time_call", 0) > 0 else []
        records.append(record)
    return records


def load_catalogue(path: Path) -> dict[str, Any]:
    """benchmarks.json. Raises ValueError with the reason alone."""
    document = parse_json(path)
    _refuse_newer(document, 2)
    if not isinstance(document, dict) or document.pop("version", None) != 2:
        raise ValueError("it is not asv's list of benchmarks")
    if not all(isinstance(entry, dict) and "params" in entry for entry in document.values()):
        raise ValueError("it is not asv's list of benchmarks")
    return document


def load_machine(path: Path) -> dict[str, Any]:
    """machine.json. Raises ValueError with the reason alone."""
    document = parse_json(path)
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


def add_records(results: Any, catalogue: dict[str, Any], records: Sequence[Record]) -> None:
    """Keeps whatever else the results and the catalogue hold."""
    ours = {(repr(record.case.id), repr(record.kernel)): record for record in records}
    params = [[key[0] for key in ours], [key[1] for key in ours]]
    for figure, (kind, unit) in _BENCHMARKS.items():
        listed = (
            n for n, b in catalogue.items() if n.endswith(f".{figure}") and len(b["params"]) == 2
        )
        name = next(listed, f"{_SUITE}.{figure}")
        blank = {"name": name, "code": "", "params": [], "param_names": ["case", "kernel"]}
        benchmark = catalogue.setdefault(name, blank | {"type": kind, "unit": unit, "version": "1"})
        is_current = name in results.get_result_keys(catalogue)
        earlier = results.get_result_params(name) if is_current else []
        benchmark["params"] = _merged(benchmark["params"], earlier, params)
        keys, kept = list(product(*benchmark["params"])), set(product(*earlier)) - ours.keys()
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
        results.save(folder)
        write_atomically(path, next(Path(folder).rglob("*.json")).read_text(encoding="utf-8"))


def save_document(document: Mapping[str, Any], version: int, path: Path) -> None:
    write_atomically(path, json.dumps({**document, "version": version}, indent=4, sort_keys=True))
