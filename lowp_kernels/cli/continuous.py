"""The command `lowp continuous`, whose work is in commits/gate.py."""

from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.status import INTERRUPTED, UsageError


@options.choosing_cases
def continuous(
    choice: options.Chosen,
    base: Annotated[str, argument("BASE", "The commit to hold to.")],
    head: Annotated[str | None, argument("[HEAD]", "Default: the working tree, as it is.")] = None,
    backend: options.OwnBackend = None,
    accuracy: options.Accuracy = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    timeout: options.Timeout = 60,
    budget: Annotated[float | None, flag("SECONDS", "Stop retesting times after this.")] = None,
    environment: options.Environment = None,
) -> int:
    """Measure two commits in turns, and fail if the second is less accurate or slower."""
    from lowp_kernels.commits.gate import run_gate
    from lowp_kernels.commits.selection import validate_selection
    from lowp_kernels.regression.verdict import Comparison
    from lowp_kernels.report.outputs import VerdictOutputs

    if budget is not None and not budget >= 0:
        raise UsageError(f"--budget must be zero or more, not {budget:g}")
    selection = validate_selection(choice, backend, accuracy, timeout, environment)
    outputs = VerdictOutputs(markdown, junit)

    comparison = Comparison(base, head or "the working tree")
    try:
        run_gate(comparison, (base, head), selection, outputs.paths, budget)
    except (OSError, ValueError) as error:
        comparison.problems.append(str(error))
    except KeyboardInterrupt:
        comparison.problems.append("interrupted before every case was settled")
        outputs.publish(comparison)
        return INTERRUPTED
    return outputs.publish(comparison)
