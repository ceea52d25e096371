"""`lowp continuous`."""

from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.support.status import INTERRUPTED, UsageError, say


@options.choosing_cases
def continuous(
    choice: options.Chosen,
    base: Annotated[str, typer.Argument(metavar="BASE", help="The commit to hold to.")],
    head: Annotated[
        str | None, typer.Argument(metavar="[HEAD]", help="Default: the working tree, as it is.")
    ] = None,
    backend: options.OwnBackend = None,
    accuracy: options.Accuracy = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    timeout: options.Timeout = 60,
    budget: options.Budget = None,
    environment: options.Environment = None,
) -> int:
    """Measure two commits in turns, and fail if the second is less accurate or slower."""
    from lowp_kernels.commits.gate import run_gate
    from lowp_kernels.commits.selection import check_selection
    from lowp_kernels.regression.verdict import Comparison
    from lowp_kernels.report.outputs import VerdictOutputs
    from lowp_kernels.report.progress import track

    if budget is not None and not budget >= 0:
        raise UsageError(f"--budget must be zero or more, not {budget:g}")
    selection = check_selection(
        choice, backend, options.accuracies_of(accuracy), timeout, environment
    )
    outputs = VerdictOutputs(markdown, junit)

    comparison = Comparison(base, head or "the working tree")
    try:
        run_gate(comparison, (base, head), selection, outputs.paths, say, track, budget)
    except (OSError, ValueError) as error:
        comparison.problems.append(str(error))
    except KeyboardInterrupt:
        comparison.problems.append("interrupted before every case was settled")
        outputs.publish(comparison)
        return INTERRUPTED
    return outputs.publish(comparison)
