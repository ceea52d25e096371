"""`lowp cases`."""

from lowp_kernels.cli import options


@options.choosing_cases
def cases(
    choice: options.Chosen,
    backend: options.Backend = None,
) -> int:
    """List the ids of the cases that these choices give, as benchmarks/cases.txt has them."""
    from lowp_kernels.measure.backends import cases_for

    print(*(case.id for case in cases_for(choice, backend or ())[0]), sep="\n")
    return 0
