"""The files and tables that a command ends with, and its exit status.

What is for publishing needs asv or pandas. Those are slow to import, so only a writer imports them.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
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
from lowp_kernels.report.run_markdown import run_as_markdown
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


def _require_distinct(paths: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    for index, path in enumerate(paths):
        if any(path.resolve() == other.resolve() for other in (*inputs, *paths[:index])):
            raise OSError(f"cannot write {path}: this command has another use for it")


def _write_json(run: Run, path: Path) -> None:
    write_atomically(path, run_as_json(run))


def _write_markdown(run: Run, path: Path) -> None:
    from lowp_kernels.report.privacy import publishable

    write_atomically(path, run_as_markdown(publishable(run)))


def _write_github_benchmark(run: Run, path: Path) -> None:
    from lowp_kernels.report.github_benchmark import as_github_benchmark

    write_atomically(path, as_github_benchmark(run.records))


class RunOutputs:
    """A run's files and site. Make it before measuring, as it validates their paths."""

    def __init__(
        self,
        json: Path | None,
        html: Path | None,
        markdown: Path | None = None,
        github_benchmark: Path | None = None,
        *,
        with_data_values: bool = False,
    ) -> None:
        # A .json file is expected here, so refuse only backends' files and the formats of data.
        validate_output("--json", json, (".py", *SUFFIXES))
        validate_output("--markdown", markdown, (".py", ".json", ".lowp"))
        if github_benchmark:
            from lowp_kernels.report.github_benchmark import validate_export

            validate_export(github_benchmark)
        if html:
            validate_site_folder(html)
        writers: list[tuple[Path | None, Callable[[Run, Path], None]]] = [
            (json, _write_json),
            (markdown, _write_markdown),
            (github_benchmark, _write_github_benchmark),
            (html and html / PAGE, self._write_site),
        ]
        _require_distinct([path for path, _ in writers if path])
        self._writers = {path: write for path, write in writers if path}
        self._markdown, self._with_data_values = markdown, with_data_values

    def _write_site(self, run: Run, page: Path) -> None:
        from lowp_kernels.report.site import write_run

        write_run(run, page.parent, with_data_values=self._with_data_values)

    def _paths_to_write(self, run: Run, is_empty: bool) -> list[Path]:
        """List the files to write, which leaves earlier results alone if the run has none.

        Markdown is always written, as a stale comment would mislead.
        """
        earlier = [str(x) for x in self._writers if x != self._markdown and x.is_file()]
        is_unloaded = earlier and {record.status for record in run.records} == {"unavailable"}
        if is_unloaded:
            say(f"note: no backend loaded: keeping {listing(earlier)}")
        return [x for x in self._writers if x == self._markdown or not (is_empty or is_unloaded)]

    def publish(self, run: Run, show: Callable[[Console, Sequence[Record]], None]) -> None:
        """Write the files and then `show` the table, each even if an earlier step fails."""
        is_empty = not run.records and bool(run.problems or not run.complete)
        paths = self._paths_to_write(run, is_empty)
        with ExitStack() as steps:  # It takes its steps in reverse.
            if not is_empty:
                steps.callback(show, make_console(), run.records)
            for path in reversed(paths):
                steps.callback(self._writers[path], run, path)
        for path in paths:
            say(f"wrote {path}")


class VerdictOutputs:
    """A comparison's Markdown and JUnit files, which may not be any of the command's `inputs`."""

    def __init__(self, markdown: Path | None, junit: Path | None, *inputs: Path) -> None:
        self._markdown, self._junit = markdown, junit
        self.paths = [path for path in (markdown, junit) if path]
        validate_output("--markdown", markdown)
        validate_output("--junit", junit)
        _require_distinct(self.paths, inputs)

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
