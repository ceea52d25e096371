"""The command `lowp explain`."""

from typing import Annotated

from lowp_kernels.cli import options


def explain(
    case: Annotated[str, options.argument("CASE", "An id, as a verdict or page has it.")],
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    timeout: options.Timeout = 60,
) -> int:
    """Show where a kernel's error is: its worst element, a histogram, a map and a snippet."""
    from lowp_kernels.cases.selection import Choice
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import compare_all
    from lowp_kernels.plugin._backend import accuracies_of
    from lowp_kernels.report.explanation import print_explanation
    from lowp_kernels.report.outputs import exit_status
    from lowp_kernels.support.console import make_console

    workers = BackendWorkers.here(backend, timeout)
    accuracies = accuracies_of(accuracy)
    with workers.started_for_cases(Choice(ids=[case])) as cases:
        run = compare_all(workers, cases, accuracies)
    for record in run.records:
        if record.status != "unavailable":
            print_explanation(make_console(), record)
    return exit_status(run, workers)
