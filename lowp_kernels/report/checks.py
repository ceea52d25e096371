"""The checks of `lowp check`, as a table and as JSON."""

import json
import signal
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console

from lowp_kernels.checking.tasks.run import Submission
from lowp_kernels.checking.verdict import Check
from lowp_kernels.records.lowp_format import strict
from lowp_kernels.report.terminal import make_table
from lowp_kernels.support.console import make_console
from lowp_kernels.support.files import write_atomically
from lowp_kernels.support.names import format_ratio, format_seconds, plain
from lowp_kernels.support.status import BAD_USAGE, FAILED, INTERRUPTED, say

_Row = tuple[Submission, Check]
_HEADINGS = "solution", "verdict", "time", "vs eager", "largest", "RMS", "bias"
_STYLES = {"passed": "", "failed": "bold red", "unjudged": "yellow"}


def _speedup(check: Check) -> float | None:
    return (
        check.reference_seconds / check.seconds
        if check.seconds and check.reference_seconds
        else None
    )


def _as_json(submission: Submission, check: Check) -> dict[str, Any]:
    fields = asdict(check, dict_factory=lambda pairs: {key: strict(x) for key, x in pairs})
    del fields["counterexample"]
    files = {"task": submission.task and str(submission.task), "solution": str(submission.solution)}
    verdict = {"status": check.status, "passed": check.passed, "speedup": _speedup(check)}
    return files | verdict | fields


def _cells(check: Check) -> list[str]:
    errors = [result.error for result in check.results.values() if result.error]
    cells = [format_seconds(check.seconds) if check.seconds else "", format_ratio(_speedup(check))]
    if errors:
        largest, rms = max(x.largest for x in errors), max(x.rms for x in errors)
        cells += [f"{largest:.3g}", f"{rms:.2f}", f"{max((x.bias for x in errors), key=abs):+.2f}"]
    return cells


def _print_account(console: Console, check: Check, name: str = "") -> None:
    text = "\n".join(map(plain, f"{name}{check}".split("\n")))
    console.print(text, soft_wrap=True)


def _print_table(console: Console, rows: Sequence[_Row]) -> None:
    table = make_table(_HEADINGS, 2)
    is_one_folder = len({submission.solution.parent for submission, _ in rows}) == 1
    names = [plain(x.solution.name if is_one_folder else str(x.solution)) for x, _ in rows]
    for name, (_, check) in zip(names, rows, strict=True):
        table.add_row(name, check.status, *_cells(check), style=_STYLES[check.status])
    console.print(table)
    console.print("Errors are in units of rounding noise.", style="dim")
    for name, (_, check) in zip(names, rows, strict=True):
        if not check.passed or check.notes or any(x.message for x in check.results.values()):
            _print_account(console, check, f"\n{name}: ")
    counts = Counter(check.status for _, check in rows)
    console.print("\n" + ", ".join(f"{counts[x]} {x}" for x in _STYLES if counts[x]))


def publish_checks(checks: Iterable[_Row], settings: Mapping[str, Any], path: Path | None) -> int:
    """Runs them, and returns the exit status. After Ctrl-C, those so far are shown and written."""
    rows: list[_Row] = []
    is_complete = True
    try:
        rows.extend(checks)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        is_complete = False
    try:
        if path and rows:
            listed = [_as_json(*row) for row in rows]
            document = {"format": 1, **settings, "complete": is_complete, "checks": listed}
            write_atomically(path, json.dumps(document, indent=1, default=repr) + "\n")
            say(f"wrote {path}")
    finally:
        if len(rows) > 1:
            _print_table(make_console(), rows)
        elif rows and rows[0][1].problem:
            say(f"error: {rows[0][1].problem}")
        elif rows:
            _print_account(make_console(), rows[0][1])
    statuses = {check.status for _, check in rows}
    if not is_complete:
        return INTERRUPTED
    return BAD_USAGE if "unjudged" in statuses else FAILED if "failed" in statuses else 0
