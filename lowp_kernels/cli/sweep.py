"""`lowp sweep`."""

import signal
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.status import BAD_USAGE, UsageError, checking_arguments, say
from lowp_kernels.support.files import check_writable


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text)


def sweep(
    ops: Annotated[list[str], typer.Argument(metavar="OP...", help="Elementwise ops, or cast.")],
    dtype: Annotated[list[str], _option("FORMAT", "The input's format. May be repeated.")],
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    setting: Annotated[
        options.Many, _option("NAME=VALUE", "An option of a cast: dtype=bf16.", "--set")
    ] = None,
    samples: Annotated[int | None, _option("N", "Take a sample of this many inputs.")] = None,
    json: options.Json = None,
    html: options.Html = None,
    checkpoint: Annotated[
        Path | None, _option("FILE", "Keep progress here. Default: in the current folder.")
    ] = None,
    processes: Annotated[int | None, _option("N", "How many to run. Default: one a core.")] = None,
    scheduler: Annotated[str | None, _option("ADDRESS", "Run on this Dask cluster.")] = None,
    timeout: options.Timeout = 300,
) -> int:
    """Measure the error on every input, or on a sample if there are more than 2^32.

    A sweep that was stopped goes on when the same command is given again.
    """
    from lowp_kernels.cli.outputs import check_outputs, exit_status, note_unavailable, publish
    from lowp_kernels.cli.progress import track_sweeps
    from lowp_kernels.cli.selection import at_work
    from lowp_kernels.measure.compare import start_run
    from lowp_kernels.measure.sweep import crews
    from lowp_kernels.measure.sweep.checkpoint import Checkpoint
    from lowp_kernels.measure.sweep.hosts import Setup, SweepError
    from lowp_kernels.measure.sweep.run import Sweep, subject_of
    from lowp_kernels.measure.sweep.space import choose_spaces
    from lowp_kernels.measure.team import Team
    from lowp_kernels.plugin._threads import MAX_THREADS, usable_cores
    from lowp_kernels.report.sweeps import print_sweeps

    with checking_arguments():
        team = Team.here(backend or (), options.check_timeout(timeout))
        accuracies = options.accuracies_of(accuracy)
    if processes is not None and (scheduler is not None or not 1 <= processes <= MAX_THREADS):
        raise UsageError(
            f"--processes is from 1 to {MAX_THREADS}, and not for use with --scheduler"
        )
    if json and checkpoint and json.resolve() == checkpoint.resolve():
        raise UsageError("--json and --checkpoint must be two files")
    check_outputs(json, html)

    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(crews.connect(scheduler))
        with at_work(team, partial(choose_spaces, ops, dtype, setting or (), samples)) as spaces:
            note_unavailable(team)
            run, sweeps = start_run(team), [Sweep(space, team, accuracies) for space in spaces]
        subject = subject_of(sweeps)
        path = checkpoint or subject.default_path
        check_writable(path)
        sources = (source for one in sweeps for source, _ in one.entrants.values())
        setup = Setup(tuple(dict.fromkeys(sources)), timeout)
        crew = stack.enter_context(
            crews.cluster_crew(setup, client)
            if client
            else crews.local_crew(setup, processes or usable_cores())
        )
        state, failure = Checkpoint(subject, crew.build), None
        with checking_arguments():
            state.resume(path)
        if state.findings:
            say(f"resuming from {path}")
        try:
            for record in track_sweeps(sweeps, crew, state, path):
                run.records.append(record)
            run.complete = True
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second one must not cost the file.
        except SweepError as error:
            failure = error
            say(f"error: {error}")
        if any(found.fingerprints for found in state.findings.values()):
            state.save(path)
            if not run.complete:
                say(f"stopped: the same command goes on from {path}")
    if run.records or run.complete:
        publish(run, json, html, print_sweeps)
    if run.complete and not checkpoint:
        path.unlink(missing_ok=True)
    return BAD_USAGE if failure else exit_status(run, team)
