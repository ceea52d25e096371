"""The command `lowp bisect`, whose work is in commits/bisect.py."""

from typing import Annotated

from lowp_kernels.cli import options
from lowp_kernels.cli.options import argument, flag
from lowp_kernels.support.names import choose, plain
from lowp_kernels.support.status import as_usage_errors


@options.choosing_cases
def bisect(
    choice: options.Chosen,
    old: Annotated[str, argument("OLD", "A commit from before the change.")],
    new: Annotated[str, argument("[NEW]", "One from after it.")] = "HEAD",
    backend: options.OwnBackend = None,
    accuracy: options.Accuracy = None,
    metric: Annotated[str | None, flag("error|speed", "Default: whichever changed.")] = None,
    timeout: options.Timeout = 60,
    environment: options.Environment = None,
) -> int:
    """Find the commit that changed a case's error or speed."""
    from lowp_kernels.commits import bisect as search
    from lowp_kernels.commits.selection import validate_selection
    from lowp_kernels.report.verdicts import print_changes
    from lowp_kernels.support.console import make_console

    selection = validate_selection(choice, backend, accuracy, timeout, environment)

    with as_usage_errors():
        metric = None if metric is None else choose("metric", metric, search.METRICS)
        commits, step = search.bisect((old, new), selection, metric)
    print_changes(make_console(), step)
    if len(commits) > 1:
        print("The change is in one of these commits, of which only the last can be measured:")
    for commit in commits:
        lead = "  " if len(commits) > 1 else "The change is in "
        print(plain(f"{lead}{commit.hash} ({commit.subject})"))
    return 0
