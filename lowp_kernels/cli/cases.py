"""The command `lowp cases`."""

from lowp_kernels.cli import options
from lowp_kernels.support.status import UsageError, as_usage_errors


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
