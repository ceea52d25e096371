"""`lowp compare`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.progress import track
from lowp_kernels.cli.status import BAD_USAGE, FAILED, INTERRUPTED, checking_arguments, say
from lowp_kernels.measure import compare as measure
from lowp_kernels.measure.catalogue import check_memory, select_cases
from lowp_kernels.measure.record import Run
from lowp_kernels.measure.run_json import run_as_json
from lowp_kernels.measure.team import Team
from lowp_kernels.measure.umpire import Umpire
from lowp_kernels.report.terminal import make_console, print_records
from lowp_kernels.support.files import check_writable, write_atomically


def _publish(run: Run, json: Path | None, html: Path | None) -> None:
    """The files come first, as a closed pipe can end the table. No failure stops the others."""
    try:
        if json:
            write_atomically(json, run_as_json(run))
    finally:
        try:
            if html:
                from lowp_kernels.report.site import write_run  # pandas is slow to import.

                write_run(run, html, say)
        finally:
            print_records(make_console(), run.records)
    for path in filter(None, (json, html and html / "index.html")):
        say(f"wrote {path}")


def compare(
    op: options.Op = None,
    dtype: options.Dtype = None,
    case: options.CaseId = None,
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    shape: options.Shape = None,
    setting: options.Setting = None,
    kind: options.Kind = None,
    layout: options.Layout = None,
    threads: options.Threads = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the records.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="DIR", help="Write DIR/index.html.")] = None,
    timeout: options.Timeout = 60,
) -> int:
    """Measure backends side by side, on speed and on error against the exact result.

    With no --op, a telling selection runs. With one, all of that op's cases run.
    """
    with checking_arguments():
        team = Team.here(backend or (), options.check_timeout(timeout))
        cases = select_cases(
            options.choice_of(op, dtype, shape, setting, kind, layout, threads, case)
        )
        accuracies = options.accuracies_of(accuracy)
        check_memory(cases, len(team.sources))
    for path in filter(None, (json, html and html / "index.html")):
        check_writable(path)

    with team:
        for member in team.members:
            if member.problem is not None:
                level = "error" if team.named else "note"
                say(f"{level}: backend {member.name!r} is unavailable: {member.problem}")
        run, umpire = measure.start_run(team), Umpire()
        try:
            for chosen in track(cases, "measuring"):
                run.records += measure.compare(team, umpire, chosen, accuracies)
            run.complete = True
        except KeyboardInterrupt:
            # A second Ctrl-C must not cost the rows either.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            say("interrupted: keeping the cases measured so far")
        except MemoryError:
            say("error: out of memory: keeping the cases measured so far")
            _publish(run, json, html)
            return BAD_USAGE
    if run.records or run.complete:
        _publish(run, json, html)
    if not run.complete:
        return INTERRUPTED
    if team.lacks_a_named_backend:
        return BAD_USAGE
    return FAILED if any(record.failed for record in run.records) else 0
