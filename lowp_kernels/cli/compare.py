"""`lowp compare`."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import progress

from lowp_kernels.cli.status import BAD_USAGE, FAILED, INTERRUPTED, checking_arguments, say
from lowp_kernels.measure import compare as measure
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.catalogue import Choice, select_cases
from lowp_kernels.measure.kinds import KINDS
from lowp_kernels.measure.record import Run
from lowp_kernels.measure.team import Team
from lowp_kernels.ops import OPS
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.report.terminal import make_console, print_records
from lowp_kernels.support.files import check_writable, write_atomically
from lowp_kernels.support.names import choose

Many = list[str] | None


def _select(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Select (repeatable)")


def _override(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Override (repeatable)")


def _measure(run: Run, team: Team, cases: Sequence[Case], accuracies: Sequence[str]) -> None:
    console = make_console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,  # A refresh thread would run during the timed calls.
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task("", total=len(cases))
        results = measure.compare(team, cases, accuracies)
        for done, case in enumerate(cases):
            bar.update(task, completed=done, description=case.id[:62], refresh=True)
            if not console.is_terminal and done and done % 10 == 0:
                say(f"measured {done} of {len(cases)} cases")
            run.records += next(results)
    run.complete = True


def _publish(run: Run, json: Path | None, html: Path | None) -> None:
    """The files come first, as a closed pipe can end the table. No failure stops the others."""
    try:
        if json:
            write_atomically(json, run.to_json())
    finally:
        try:
            if html:
                from lowp_kernels.report.page import write_page  # plotly is slow to import.

                write_page(run, html)
        finally:
            print_records(make_console(), run.records)
    for path in filter(None, (json, html and html / "index.html")):
        say(f"wrote {path}")


def compare(
    op: Annotated[Many, _select("--op", "OP", f"One of {', '.join(OPS)}.")] = None,
    dtype: Annotated[Many, _select("--dtype", "FORMAT", "The input's format.")] = None,
    backend: Annotated[Many, _select("--backend", "NAME|FILE", "Default: all installed.")] = None,
    accuracy: Annotated[Many, _select("--accuracy", "CLASS", ", ".join(ACCURACIES) + ".")] = None,
    shape: Annotated[Many, _override("--shape", "SHAPE", "3x5, 3,5 or [3, 5].")] = None,
    setting: Annotated[
        Many, _override("--set", "NAME=VALUE", "An option of the op: axis=0, dtype=bf16.")
    ] = None,
    kind: Annotated[Many, _override("--input", "KIND", ", ".join(KINDS) + ".")] = None,
    layout: Annotated[Many, _override("--layout", "LAYOUT", "contiguous, channels_last.")] = None,
    threads: Annotated[Many, _override("--threads", "N|all", "How many threads to use.")] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the records.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="DIR", help="Write DIR/index.html.")] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Stop a kernel that is silent for this long.")
    ] = 60,
) -> int:
    """Measure backends side by side, on speed and on error against the exact result.

    With no --op, a telling selection runs. With one, all of that op's cases run.
    """
    with checking_arguments():
        if not 0 < timeout <= 1e6:
            raise ValueError(f"--timeout must be above 0 and at most 1000000, not {timeout:g}")
        texts = (op, dtype, shape, setting, kind, layout, threads)
        cases = select_cases(Choice(*(text or () for text in texts)))
        accuracies = [choose("accuracy", name, ACCURACIES) for name in accuracy or ()]
        team = Team(backend or (), timeout)
        measure.check_memory(cases, team.size)
    for path in filter(None, (json, html and html / "index.html")):
        check_writable(path)

    with team:
        for member in team.members:
            if member.problem is not None:
                level = "error" if team.named else "note"
                say(f"{level}: backend {member.name!r} is unavailable: {member.problem}")
        run = measure.start_run(team)
        try:
            _measure(run, team, cases, accuracies)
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
