"""How a command that measures backends begins and ends."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from lowp_kernels.cli.status import BAD_USAGE, FAILED, INTERRUPTED, UsageError, say
from lowp_kernels.measure.data_files import SUFFIXES
from lowp_kernels.measure.record import Record, Run, nothing_measured
from lowp_kernels.measure.run_json import run_as_json
from lowp_kernels.measure.team import Team
from lowp_kernels.report.terminal import make_console
from lowp_kernels.support.files import check_writable, write_atomically


def _files(json: Path | None, html: Path | None) -> list[Path]:
    return list(filter(None, (json, html and html / "index.html")))


def check_outputs(json: Path | None, html: Path | None) -> None:
    if json and json.suffix.lower() in (".py", *SUFFIXES):
        raise UsageError(f"--json takes the file to write, and {json} looks like one of yours")
    for path in _files(json, html):
        check_writable(path)


def note_unavailable(team: Team) -> None:
    for member in team.players:
        if member.problem is not None:
            level = "error" if team.named else "note"
            say(f"{level}: backend {member.name!r} is unavailable: {member.problem}")


def publish(
    run: Run,
    json: Path | None,
    html: Path | None,
    show: Callable[[Console, Sequence[Record]], None],
) -> None:
    """The files come first, as a closed pipe can end the table. No failure stops the others."""
    earlier = [path for path in _files(json, html) if path.is_file()]
    if earlier and {record.status for record in run.records} == {"unavailable"}:
        say(f"note: no backend loaded: keeping {' and '.join(map(str, earlier))}")
        json = html = None
    try:
        if json:
            write_atomically(json, run_as_json(run))
    finally:
        try:
            if html:
                from lowp_kernels.report.site import write_run  # pandas is slow to import.

                write_run(run, html, say)
        finally:
            show(make_console(), run.records)
    for path in _files(json, html):
        say(f"wrote {path}")


def exit_status(run: Run, team: Team) -> int:
    if not run.complete:
        return INTERRUPTED
    return BAD_USAGE if team.lacks_a_named_backend else status_of_records(run.records)


def status_of_records(records: Sequence[Record]) -> int:
    if any(record.failed for record in records):
        return FAILED
    if not any(record.error for record in records):
        say(f"error: {nothing_measured(records)}")
        return BAD_USAGE
    return 0
