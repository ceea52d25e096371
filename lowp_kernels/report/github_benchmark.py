"""Write results as the JSON that github-action-benchmark reads with `customSmallerIsBetter`.

That is a list of entries, each with a `name`, a `unit` and a finite `value`. The action divides a
value by the earlier one of that name, so a unit is fixed. It passes over a name that is gone.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lowp_kernels.records.record import INFINITE_ULP, Record
from lowp_kernels.report.privacy import publishable
from lowp_kernels.support.files import read_json, require_writable
from lowp_kernels.support.names import format_percent, plain
from lowp_kernels.support.status import UsageError

if TYPE_CHECKING:
    from lowp_kernels.records.results import Results


def validate_export(path: Path | None) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier export.

    A user who mistakes the flag for a switch would lose the results file that follows it.
    """
    if not path:
        return
    require_writable(path)
    if path.is_file() and path.stat().st_size and not _is_export(path):
        raise UsageError(f"--github-benchmark takes the file to write, and {path} is one of yours")


def _is_export(path: Path) -> bool:
    with suppress(ValueError):
        entries = read_json(path)
        is_list = isinstance(entries, list)
        return is_list and all(isinstance(entry, dict) and "unit" in entry for entry in entries)
    return False


def latest_records(results: "Results") -> list[Record]:
    """Give the records of the newest commit, or of the last files that repeat no measurement.

    They are all from one machine, and none is left over from an earlier run.
    """
    rows = results.rows()
    measured = [(results.points[n], n) for n in sorted(rows["point"].unique())]
    on_branch = [(point, number) for point, number in measured if point.is_on_branch]
    if not on_branch:
        raise UsageError("there are no times or errors for --github-benchmark to write")
    on_branch.sort(key=lambda pair: pair[0].order)
    newest, number = on_branch.pop()
    latest = results.records(number)
    for point, number in reversed(on_branch):
        if newest.commit.hash or point.commit.hash or point.machine != newest.machine:
            break
        if (records := results.records(number)).keys() & latest.keys():
            break
        latest = records | latest
    return list(latest.values())


def _entries(record: Record) -> Iterator[dict[str, object]]:
    def entry(figure: str, unit: str, value: float, **more: str) -> dict[str, object]:
        name = plain(f"{record.kernel} on {record.case.id}: {figure}")
        return {"name": name, "unit": unit, "value": value, **more}

    if seconds := record.seconds:
        spread = {}
        if ends := record.interval:
            widest = max(seconds - ends[0], ends[1] - seconds)
            spread["range"] = f"± {format_percent(widest / seconds)}"
        yield entry("time", "µs", float(f"{1e6 * seconds:.6g}"), **spread)
    error = record.error
    if record.problem:  # With no entry, a kernel that fails would raise no alert.
        yield entry("max ULP", "ULP", INFINITE_ULP, extra=plain(record.problem))
    # A figure that asv did not measure is NaN, which makes the comparison false.
    elif error and error.max_ulp >= 0:
        yield entry("max ULP", "ULP", min(error.max_ulp, INFINITE_ULP))
    if error and error.misrounded >= 0:
        yield entry("misrounded", "results", error.misrounded)
    if record.peak_bytes is not None:
        yield entry("peak memory", "bytes", record.peak_bytes)


def as_github_benchmark(records: Iterable[Record]) -> str:
    """Write each record's time, error and peak memory. Paths are cut, as in a site."""
    entries = [entry for record in publishable(list(records)) for entry in _entries(record)]
    return json.dumps(entries, indent=1, allow_nan=False) + "\n"
