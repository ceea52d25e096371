"""`lowp compare`."""

from functools import partial
from typing import Annotated

from lowp_kernels.cli import options


@options.choosing_cases
def compare(
    choice: options.Chosen,
    backend: options.Backend = None,
    accuracy: options.Accuracy = None,
    json: options.Json = None,
    html: options.Html = None,
    table: Annotated[bool, options.flag("", "Print every case before the summary.")] = True,
    timeout: options.Timeout = 60,
    fill_gpu: Annotated[bool, options.flag("", "Enlarge each case until it fills a GPU.")] = False,
) -> int:
    """Measure backends side by side, on speed and on error against the exact result.

    With no --op, a short selection of cases runs. With one, all of that op's cases run.
    """
    from lowp_kernels.cases.gpu_sizes import filling_a_gpu
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import compare_all
    from lowp_kernels.plugin._backend import accuracies_of
    from lowp_kernels.report.outputs import RunOutputs, exit_status
    from lowp_kernels.report.summary import print_records

    workers, accuracies = BackendWorkers.here(backend, timeout), accuracies_of(accuracy)
    outputs = RunOutputs(json, html)
    with workers.started_for_cases(choice) as cases:
        run = compare_all(workers, filling_a_gpu(cases) if fill_gpu else cases, accuracies)
    outputs.publish(run, partial(print_records, table=table))
    return exit_status(run, workers)
