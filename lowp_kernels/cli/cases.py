"""`lowp cases`."""

from lowp_kernels.cli import options
from lowp_kernels.support.status import checking_arguments


@options.choosing_cases
def cases(
    choice: options.Chosen,
    backend: options.Backend = None,
) -> int:
    """List the ids of the cases that these choices give, as benchmarks/cases.txt has them."""
    from lowp_kernels.measure.backends import cases_for

    with checking_arguments():
        print(*(case.id for case in cases_for(choice, backend or ())[0]), sep="\n")
    return 0
