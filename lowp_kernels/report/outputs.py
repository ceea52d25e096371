"""The files and tables that a command ends with, and its exit status."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from lowp_kernels.cases.readers import SUFFIXES, is_data_file
from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.records.lowp_format import run_as_json
from lowp_kernels.records.record import Record, Run, nothing_measured
from lowp_kernels.regression.verdict import Comparison
from lowp_kernels.report.junit import as_junit
from lowp_kernels.report.markdown import as_markdown
from lowp_kernels.report.own_files import PAGE, validate_site_folder
from lowp_kernels.report.verdicts import print_comparison
from lowp_kernels.support.console import make_console
from lowp_kernels.support.files import require_writable, write_atomically
from lowp_kernels.support.names import listing
from lowp_kernels.support.status import BAD_USAGE, FAILED, INTERRUPTED, UsageError, say


def validate_output(
    flag: str, path: Path | None, taken: Sequence[str] = (".json", ".lowp")
) -> None:
    """Refuse a path that cannot be written, has a `taken` suffix, or is a file of input data.

    A user who mistakes the flag for a switch would lose the input that follows it. The default
    suffixes are for files of results.
    """
    if not path:
        return
    if path.suffix.lower() in taken or is_data_file(path):
        raise UsageError(f"{flag} takes the file to write, and {path} looks like one of yours")
    require_writable(path)


def exit_status(run: Run, workers: BackendWorkers) -> int:
    """Print the run's problems, and give the exit status of the command that measured it."""
    for problem in run.problems:
        say(f"error: {problem}")
    if not run.complete:
        return INTERRUPTED
    if run.problems or workers.lacks_a_named_backend:
        return BAD_USAGE
    if any(record.failed for record in run.records):
        return FAILED
    if not any(record.error for record in run.records):
        say(f"error: {nothing_measured(run.records)}")
        return BAD_USAGE
    return 0


class RunOutputs:
    """A run's JSON file and site. Make it before measuring, as it validates their paths."""

    def __init__(self, json: Path | None, html: Path | None) -> None:
        self._json, self._html = json, html and html / PAGE
        # A .json file is expected here, so refuse only backends' files and the formats of data.
        validate_output("--json", json, (".py", *SUFFIXES))
        if html:
            validate_site_folder(html)

    def publish(self, run: Run, show: Callable[[Console, Sequence[Record]], None]) -> None:
        """Write the files and then `show` the table, each even if an earlier step fails."""
        if not run.records and (run.problems or not run.complete):
            return
        json, html = self._json, self._html
        # A run in which no backend loaded must not replace earlier results.
        earlier = [str(path) for path in (json, html) if path and path.is_file()]
        if earlier and {record.status for record in run.records} == {"unavailable"}:
            say(f"note: no backend loaded: keeping {listing(earlier)}")
            json = html = None
        try:
            if json:
                write_atomically(json, run_as_json(run))
        finally:
            try:
                if html:
                    from lowp_kernels.report.site import write_run  # pandas is slow to import.

                    write_run(run, html.parent)
            finally:
                show(make_console(), run.records)
        for path in filter(None, (json, html)):
            say(f"wrote {path}")


class VerdictOutputs:
    """A comparison's Markdown and JUnit files, which may not be any of the command's `inputs`."""

    def __init__(self, markdown: Path | None, junit: Path | None, *inputs: Path) -> None:
        self._markdown, self._junit = markdown, junit
        self.paths = [path for path in (markdown, junit) if path]
        validate_output("--markdown", markdown)
        validate_output("--junit", junit)
        for index, path in enumerate(self.paths):
            if any(path.resolve() == other.resolve() for other in (*inputs, *self.paths[:index])):
                raise OSError(f"cannot write {path}: this command has another use for it")

    def publish(self, comparison: Comparison, *, every_row: bool = False) -> int:
        """Write the files, print the verdicts, and return the exit status."""
        # The files are written even if nothing was compared, so that stale ones cannot mislead.
        for path, render in ((self._markdown, as_markdown), (self._junit, as_junit)):
            if path:
                write_atomically(path, render(comparison))
        if comparison.verdicts:
            print_comparison(make_console(), comparison, every_row=every_row)
        for problem in comparison.gaps:
            say(f"error: {problem}")
        return comparison.status
