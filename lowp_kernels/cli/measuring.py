"""The commands that measure the kernels as they are now, or list what there is to measure.

Each returns its exit status, and its docstring is its `--help`. Backends run in worker processes,
so that a crash ends only one. `started_for` starts them before it chooses the cases, as a backend
may define ops of its own. Imports are inside the commands, so that help need not wait for them.
"""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.names import choose
from lowp_kernels.support.status import BAD_USAGE, UsageError, as_usage_errors


def check(
    task: Annotated[Path, argument("TASK", "A file that defines Model, or a folder of them.")],
    solutions: Annotated[list[Path], argument("SOLUTION...", "Files with ModelNew, or folders.")],
    dtype: Annotated[str, flag("FORMAT", "Of the weights and inputs.")] = "float32",
    set: Annotated[options.Many, flag("NAME=VALUE", "A top-level value: batch_size=16.")] = None,
    grad: Annotated[bool, flag("", "Judge the gradients too.", "--grad")] = False,
    search: Annotated[bool, flag("", "Look for an input that breaks it.", "--search")] = False,
    compute: Annotated[str | None, flag("FORMAT", "The narrowest it may use, as tf32.")] = None,
    may_write: Annotated[bool, flag("", "Let it destroy its inputs.", "--may-write")] = False,
    fixed: Annotated[options.Many, flag("NAME", "A constant weight that never changes.")] = None,
    device: Annotated[str | None, flag("cpu|cuda", "Default: a GPU if torch sees one.")] = None,
    json: options.Json = None,
    timeout: options.Timeout = 600,
) -> int:
    """Judge solutions to tasks in KernelBench's format, with no tolerance, and time them."""
    from lowp_kernels.checking.declared import declare
    from lowp_kernels.checking.tasks.run import TaskRun
    from lowp_kernels.checking.tasks.submissions import find_submissions
    from lowp_kernels.checking.tasks.task import Task, parse_assignments
    from lowp_kernels.numbers.formats import dtype_name
    from lowp_kernels.records.machine import describe_machine
    from lowp_kernels.records.record import now
    from lowp_kernels.report.checks import CheckReport, publish_checks
    from lowp_kernels.report.outputs import validate_output

    with as_usage_errors():
        dtype = dtype_name(dtype, ("bfloat16", "float16", "float32"), "--dtype")
        device = device and choose("device", device, ("cpu", "cuda"))
        narrowest = declare(lambda: None, ((), {}), compute).compute
    compute, assignments = narrowest.name if narrowest else None, parse_assignments(set or ())
    settings = Task(str(task), assignments, dtype, device, compute, may_write, fixed or ())
    run = TaskRun(settings, grad, search, timeout)
    submissions = find_submissions(task, solutions)
    validate_output("--json", json, (".py",))
    report = CheckReport(dtype, assignments, compute, may_write, fixed or [])
    if json:  # `lowp diff` compares times only if they are from one machine.
        report.machine, report.started = describe_machine(), now()
    return publish_checks(run.checks(submissions), report, json)


def backends(backend: options.Backend = None, timeout: options.Timeout = 30) -> int:
    """List the backends, what they offer, and why any is unavailable."""
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.report.terminal import print_backends
    from lowp_kernels.support.console import make_console

    with BackendWorkers.here(backend, timeout) as workers:
        print_backends(make_console(), workers.backends)
    return BAD_USAGE if workers.lacks_a_named_backend else 0


@options.choosing_cases
def cases(
    choice: options.Chosen, backend: options.Backend = None, timeout: options.Timeout = 60
) -> int:
    """List the ids of the cases that these choices give, as benchmarks/cases.txt has them."""
    from lowp_kernels.cases.selection import select_cases
    from lowp_kernels.measure.coverage import cases_for

    with as_usage_errors():
        chosen = cases_for(choice, backend, timeout)[0] if backend else select_cases(choice)
    if not chosen:
        raise UsageError("no kernel of these backends runs any of these cases")
    print(*(case.id for case in chosen), sep="\n")
    return 0


@options.choosing_cases
def compare(
    choice: options.Chosen,
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    baseline: Annotated[
        str | None, flag("NAME", "What speed-ups are over. Default: torch.")
    ] = None,
    json: options.Json = None,
    html: options.Html = None,
    markdown: options.Markdown = None,
    github_benchmark: options.GithubBenchmark = None,
    data_values: options.DataValues = False,
    table: Annotated[bool, flag("", "Print every case before the summary.")] = True,
    timeout: options.Timeout = 60,
    fill_gpu: Annotated[bool, flag("", "Enlarge each case until it fills a GPU.")] = False,
) -> int:
    """Measure backends side by side, on speed, memory and error against the exact result.

    With no --op, a short selection of cases runs. With one, all of that op's cases run.
    """
    from lowp_kernels.cases.gpu_sizes import filling_a_gpu
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.baseline import baseline_among, note_if_idle, with_baseline
    from lowp_kernels.measure.compare import compare_all
    from lowp_kernels.plugin._backend import accuracies_of
    from lowp_kernels.report.outputs import RunOutputs, exit_status
    from lowp_kernels.report.summary import print_records

    workers = BackendWorkers.here(with_baseline(backend, baseline), timeout)
    accuracies = accuracies_of(accuracy)
    outputs = RunOutputs(json, html, markdown, github_benchmark, with_data_values=data_values)
    with workers.started_for_cases(choice) as cases:
        baseline = baseline_among(workers, baseline)
        run = compare_all(workers, filling_a_gpu(cases) if fill_gpu else cases, accuracies)
    run.baseline = baseline
    note_if_idle(run)
    outputs.publish(run, partial(print_records, table=table, baseline=baseline))
    return exit_status(run, workers)


def explain(
    case: Annotated[str, argument("CASE", "An id, as a verdict or page has it.")],
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    timeout: options.Timeout = 60,
    commit: Annotated[str | None, flag("COMMIT", "Build and measure this one.", "--commit")] = None,
) -> int:
    """Show where a kernel's error is: its worst element, a histogram, a map and a snippet."""
    from lowp_kernels.cases.selection import Choice
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import compare_all
    from lowp_kernels.plugin._backend import accuracies_of
    from lowp_kernels.report.explanation import print_explanation
    from lowp_kernels.report.outputs import exit_status
    from lowp_kernels.support.console import make_console

    workers: BackendWorkers
    if commit:
        from lowp_kernels.commits.replay import measure_at  # asv is slow to import.

        run, workers = measure_at(commit, case, backend, accuracy, timeout)
    else:
        workers, accuracies = BackendWorkers.here(backend, timeout), accuracies_of(accuracy)
        with workers.started_for_cases(Choice(ids=[case])) as cases:
            run = compare_all(workers, cases, accuracies)
    for record in run.records:
        if record.status != "unavailable":
            print_explanation(make_console(), record, commit)
    return exit_status(run, workers)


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
