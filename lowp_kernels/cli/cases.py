"""`lowp cases`."""

from collections.abc import Sequence
from functools import partial

from lowp_kernels.cli import options
from lowp_kernels.cli.selection import at_work, choose_cases
from lowp_kernels.cli.status import UsageError, checking_arguments
from lowp_kernels.measure.catalogue import Choice
from lowp_kernels.measure.team import Member, Team


def ids_for(choice: Choice, backends: Sequence[str]) -> tuple[list[str], list[Member]]:
    """With backends, only the cases of the ops that one of them has."""
    with checking_arguments():
        if not backends:
            return [case.id for case in choose_cases(choice, 0)], []
        team = Team.here(backends, timeout=60)
    with at_work(team, partial(choose_cases, choice, 0)) as chosen:
        for member in team.members:
            if member.problem is not None:
                raise UsageError(f"backend {member.name!r} is unavailable: {member.problem}")
        return [case.id for case in team.served(chosen)], team.members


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
    choice = options.choice_of(op, dtype, shape, setting, kind, layout, threads)
    print(*ids_for(choice, backend or ())[0], sep="\n")
    return 0
