"""`lowp continuous`."""

from typing import Annotated

import typer

from lowp_kernels.cli import options
from lowp_kernels.cli.status import INTERRUPTED, UsageError, say


def continuous(
    base: Annotated[str, typer.Argument(metavar="BASE", help="The commit to hold to.")],
    head: Annotated[
        str | None, typer.Argument(metavar="[HEAD]", help="Default: the working tree, as it is.")
    ] = None,
    op: options.Op = None,
    dtype: options.Dtype = None,
    case: options.CaseId = None,
    backend: options.OwnBackend = None,
    accuracy: options.Accuracy = None,
    shape: options.Shape = None,
    setting: options.Setting = None,
    kind: options.Kind = None,
    layout: options.Layout = None,
    threads: options.Threads = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    timeout: options.Timeout = 60,
    budget: options.Budget = None,
    environment: options.Environment = None,
) -> int:
    """Measure two commits in turns, and fail if the second is less accurate or slower."""
    from lowp_kernels.cli.progress import track
    from lowp_kernels.cli.selection import select
    from lowp_kernels.cli.verdicts import Outputs
    from lowp_kernels.history.gate import run_gate
    from lowp_kernels.history.verdict import Comparison

    choice = options.choice_of(op, dtype, shape, setting, kind, layout, threads, case)
    if budget is not None and not budget >= 0:
        raise UsageError(f"--budget must be zero or more, not {budget:g}")
    selection = select(choice, backend, accuracy, timeout, environment)
    outputs = Outputs(markdown, junit)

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
