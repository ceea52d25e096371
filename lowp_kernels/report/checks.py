"""The checks of `lowp check`: in the terminal, as JSON, and for the site.

A *solution* is a file with a kernel, and its *task* is the file with the eager code to match.
"""

import json
import math
import signal
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rich.console import Console

from lowp_kernels.accuracy.figures import ErrorFigures, worst_of
from lowp_kernels.checking.tasks.run import Judged
from lowp_kernels.checking.verdict import Check
from lowp_kernels.records.lowp_format import FORMAT_VERSION, Json, record_as_json, strict
from lowp_kernels.report.detail import DAMAGED, picture_of
from lowp_kernels.report.terminal import make_table
from lowp_kernels.support.console import make_console
from lowp_kernels.support.files import write_atomically
from lowp_kernels.support.names import (
    format_number,
    format_percent,
    format_ratio,
    format_seconds,
    plain,
    short_paths,
)
from lowp_kernels.support.status import BAD_USAGE, FAILED, INTERRUPTED, say

_STYLES = {"passed": "", "failed": "bold red", "unjudged": "yellow"}


def _plain_fields(fields: Mapping[str, object]) -> Json:
    """Convert a result's fields for JSON, leaving out the figures that were not measured."""
    return {
        name: _plain_fields(x.measured()) if isinstance(x, ErrorFigures) else strict(x)
        for name, x in fields.items()
    }


@dataclass
class SolutionCheck(Check):
    """The check of one solution, as the JSON file stores it."""

    task: str | None = None
    solution: str = ""
    record: Json | None = None
    """The times and errors of one that passed, for `lowp diff`."""

    @property
    def speedup(self) -> float | None:
        seconds, eager_seconds = self.seconds, self.reference_seconds
        return eager_seconds / seconds if seconds and eager_seconds else None

    @property
    def sensitivity(self) -> float | None:
        """After a pass, the smallest gain that would have failed in whichever result it was put."""
        gains = [x.sensitivity for x in self.results.values() if x.sensitivity is not None]
        return max(gains, default=None) if self.passed else None

    @property
    def cells(self) -> list[str]:
        """The cells under `CheckReport.headings`, after the solution and its verdict."""
        errors = [result.error for result in self.results.values() if result.error]
        cells = [format_seconds(self.seconds) if self.seconds else "", format_ratio(self.speedup)]
        cells.append("" if self.sensitivity is None else format_percent(self.sensitivity))
        if not errors:
            return [*cells, "", "", ""]
        worst = worst_of(errors)
        bias = format_number(worst.bias, signed=True)
        return [*cells, format_number(worst.largest), format_number(worst.rms), bias]

    @property
    def account(self) -> str:
        """The verdict in full, with any control characters escaped."""
        return "\n".join(map(plain, str(self).split("\n")))

    @property
    def has_more_to_say(self) -> bool:
        return not self.passed or any((*self.notes, *(x.message for x in self.results.values())))

    def pictures(self) -> Iterator[tuple[str, Json]]:
        """Yield the histogram and the map of the error of each result that failed.

        Any other result has no `detail`. Reading none raises as a damaged one does, and is skipped.
        """
        for name, result in self.results.items():
            with suppress(*DAMAGED):
                yield plain(name), asdict(picture_of(result.detail or {}))

    def as_json(self) -> Json:
        fields = {name: x for name, x in vars(self).items() if name != "counterexample"}
        fields["results"] = {name: _plain_fields(vars(x)) for name, x in self.results.items()}
        verdict: Json = {"status": self.status, "passed": self.passed, "speedup": self.speedup}
        verdict["sensitivity"] = strict(self.sensitivity)
        return {"task": self.task, "solution": self.solution} | verdict | fields


@dataclass
class CheckReport:
    """The file that `lowp check --json` writes."""

    dtype: str
    set: Mapping[str, object]
    """The names and values that `--set` gave."""
    compute: str | None = None
    may_write: bool = False
    fixed: list[str] = field(default_factory=list)
    machine: Mapping[str, object] = field(default_factory=dict)
    started: str = ""
    complete: bool = False
    checks: list[SolutionCheck] = field(default_factory=list)

    headings = "solution", "verdict", "time", "vs eager", "sensitivity", "largest", "RMS", "bias"

    @property
    def flags(self) -> list[str]:
        """The settings that changed the tasks, or what a solution is allowed."""
        flags = [f"--set {name}={value}" for name, value in self.set.items()]
        if self.compute:
            flags.append(f"--compute {self.compute}")
        if self.may_write:
            flags.append("--may-write")
        return [*flags, *(f"--fixed {name}" for name in self.fixed)]

    @property
    def about_sensitivity(self) -> str:
        text = "Sensitivity is the smallest gain that would have failed"
        if any(check.sensitivity == math.inf for check in self.checks):
            return f"{text}, or inf if zeros would pass for one of the results."
        return f"{text}."

    @property
    def named(self) -> list[tuple[str, SolutionCheck]]:
        names = short_paths([check.solution for check in self.checks])
        return list(zip(map(plain, names), self.checks, strict=True))

    @property
    def counts(self) -> str:
        counts = Counter[str](check.status for check in self.checks)
        return ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])

    def as_json(self) -> str:
        fields = vars(self) | {"checks": [check.as_json() for check in self.checks]}
        return json.dumps({"format": FORMAT_VERSION, **fields}, indent=1, default=repr) + "\n"


def _print_table(console: Console, report: CheckReport) -> None:
    # The first two columns are text.
    table = make_table(report.headings, 2)
    for name, check in report.named:
        table.add_row(name, check.status, *check.cells, style=_STYLES[check.status])
    console.print(table)
    console.print(
        f"Errors are in units of rounding noise.\n{report.about_sensitivity}", style="dim"
    )
    for name, check in report.named:
        if check.has_more_to_say:
            console.print(f"\n{name}: {check.account}", soft_wrap=True)
    console.print(f"\n{report.counts}")


def publish_checks(judged: Iterable[Judged], report: CheckReport, path: Path | None) -> int:
    """Run the checks and publish them, even after Ctrl-C. Return the exit status."""
    checks = report.checks
    try:
        for submission, check, record in judged:
            task = str(submission.task) if submission.task else None
            solution = str(submission.solution)
            stored = record_as_json(record) if record else None
            checks.append(SolutionCheck(**vars(check), task=task, solution=solution, record=stored))
        report.complete = True
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not lose the results.
    try:
        if path and checks:
            write_atomically(path, report.as_json())
            say(f"wrote {path}")
    finally:
        if len(checks) > 1:
            _print_table(make_console(), report)
        elif checks and checks[0].problem:
            say(f"error: {checks[0].problem}")
        elif checks:
            make_console().print(checks[0].account, soft_wrap=True)
    statuses = {check.status for check in checks}
    if not report.complete:
        return INTERRUPTED
    if "unjudged" in statuses:
        return BAD_USAGE
    return FAILED if "failed" in statuses else 0
