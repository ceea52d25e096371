"""The command `lowp sweep`. Its work is done in measure/sweep/."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.status import BAD_USAGE, UsageError


def sweep(
    ops: Annotated[list[str], argument("OP...", "Elementwise ops, or cast.")],
    dtype: Annotated[list[str], flag("FORMAT", "The input's format. May be repeated.")],
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    set: Annotated[options.Many, flag("NAME=VALUE", "An option of the op: dtype=bf16.")] = None,
    samples: Annotated[int | None, flag("N", "Take a sample of this many inputs.")] = None,
    json: options.Json = None,
    html: options.Html = None,
    checkpoint: Annotated[Path | None, flag("FILE", "Where to keep the progress.")] = None,
    processes: Annotated[int | None, flag("N", "How many to run. Default: one a core.")] = None,
    scheduler: Annotated[str | None, flag("ADDRESS", "Run on this Dask cluster.")] = None,
    timeout: options.Timeout = 300,
) -> int:
    """Measure the error on every input, or on a sample if there are more than 2^32.

    A sweep that was stopped goes on when the same command is given again.
    """
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import start_run
    from lowp_kernels.measure.sweep.executors import connect, executor_for
    from lowp_kernels.measure.sweep.run import SweepRun
    from lowp_kernels.measure.sweep.scheduling import Sweep
    from lowp_kernels.measure.sweep.space import choose_spaces
    from lowp_kernels.plugin._backend import accuracies_of
    from lowp_kernels.plugin._threads import MAX_THREADS
    from lowp_kernels.report.outputs import RunOutputs, exit_status
    from lowp_kernels.report.sweeps import print_sweeps

    workers = BackendWorkers.here(backend, timeout)
    accuracies = accuracies_of(accuracy)
    if processes is not None and (scheduler is not None or not 1 <= processes <= MAX_THREADS):
        raise UsageError(f"--processes is from 1 to {MAX_THREADS}, and not for --scheduler")
    if json and checkpoint and json.resolve() == checkpoint.resolve():
        raise UsageError("--json and --checkpoint must be two files")
    outputs = RunOutputs(json, html)

    with nullcontext() if scheduler is None else connect(scheduler) as client:
        with workers.started_for(lambda: choose_spaces(ops, dtype, set or (), samples)) as spaces:
            workers.note_problems()
            run = start_run(workers)
            job = SweepRun(run, [Sweep(space, workers, accuracies) for space in spaces], checkpoint)
        with executor_for(job.sources, timeout, client, processes) as executor:
            job.measure(executor)
    outputs.publish(run, print_sweeps)
    job.tidy()
    status = exit_status(run, workers)
    return BAD_USAGE if run.problems else status
