"""`lowp cases`."""

from lowp_kernels.cli import options


def cases(
    op: options.Op = None,
    dtype: options.Dtype = None,
    backend: options.Backend = None,
    shape: options.Shape = None,
    setting: options.Setting = None,
    kind: options.Kind = None,
    layout: options.Layout = None,
    threads: options.Threads = None,
) -> int:
    """List the ids of the cases that these choices give, as benchmarks/cases.txt has them."""
    from lowp_kernels.cli.selection import ids_for

    choice = options.choice_of(op, dtype, shape, setting, kind, layout, threads)
    print(*ids_for(choice, backend or ())[0], sep="\n")
    return 0
