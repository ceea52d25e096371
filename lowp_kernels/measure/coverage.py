"""The choice of cases that gives every kernel of a backend at least one that it can run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from lowp_kernels.cases.formats import cases_in_format
from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers, Declared
from lowp_kernels.measure.runner import KernelRunner, runners_for
from lowp_kernels.support.status import UsageError
from lowp_kernels.workers.worker import WorkerError

Candidates = Callable[[str, str], Sequence[Sequence[Label]]]
"""Gives two lists for an op and a format: its default cases, and all, the plainest first."""


def kernels_of(runners: Iterable[KernelRunner]) -> set[Declared]:
    """Name each runner's kernel. A runner that only reports a lack of one has the accuracy ""."""
    records = (runner.record for runner in runners)
    return {Declared(x.case.op, x.case.dtype, x.accuracy or "") for x in records}


def covered_by(
    workers: BackendWorkers, backend: BackendInfo, cases: Iterable[Label]
) -> set[Declared]:
    """Find the backend's kernels whose format and signature fit one of the cases."""
    declared = {(kernel.op, kernel.dtype) for kernel in backend.kernels}
    fitting = (case for case in cases if (case.op, case.dtype) in declared)
    # The empty tuple asks for kernels of every accuracy class, such as "exact" and "fast".
    runners = (runner for case in fitting for runner in runners_for(workers, backend, case, ()))
    return kernels_of(runner for runner in runners if runner.record.accuracy)


def _accepting(workers: BackendWorkers, backend: BackendInfo, case: Label) -> set[Declared]:
    """Find the backend's kernels that fit the case, and do not decline it when they are called."""
    kernels = covered_by(workers, backend, [case])
    for kernel in list(kernels):
        with suppress(WorkerError):  # A kernel that fails keeps the case, which will show that.
            if workers.worker(backend.source).ask("declines", case.id, kernel.accuracy):
                kernels.remove(kernel)
    return kernels


def missing_cases(
    workers: BackendWorkers, backend: BackendInfo, covered: set[Declared], candidates: Candidates
) -> list[Label]:
    """Choose cases for the backend's kernels that are not among those `covered` by a case.

    If no kernel of its op is covered, a kernel gets the op's default cases, in its own format.
    Otherwise, or if it accepts none of those, it gets the plainest case that it accepts.
    """
    added: list[Label] = []
    for kernel in backend.kernels:
        if kernel in covered:
            continue
        defaults, every = candidates(kernel.op, kernel.dtype)
        cases = []
        if all(other.op != kernel.op for other in covered):
            cases = [case for case in defaults if kernel in _accepting(workers, backend, case)]
        accepted = (case for case in every if kernel in _accepting(workers, backend, case))
        cases = cases or list(islice(accepted, 1))
        added += cases
        covered = covered | covered_by(workers, backend, cases)
    return added


def cases_for(
    choice: Choice, names: Sequence[str], timeout: float
) -> tuple[list[Label], list[BackendInfo]]:
    """List the chosen cases that one of the named backends runs, and describe those backends.

    With an empty choice, every kernel that those backends declare gets a case.
    """
    workers = BackendWorkers.here(names, timeout)
    with workers.started_for_cases(choice) as chosen:
        if problems := workers.problems():
            raise UsageError(problems[0])
        taken: set[Label] = set()
        added: list[Label] = []
        for backend in workers.backends:
            kernels_by_case = {x: _accepting(workers, backend, x) for x in (*chosen, *added)}
            taken.update(case for case, kernels in kernels_by_case.items() if kernels)
            if choice == Choice():
                covered = {kernel for kernels in kernels_by_case.values() for kernel in kernels}
                added += missing_cases(workers, backend, covered, cases_in_format)
        cases = [case for case in chosen if case in taken]
        return list(dict.fromkeys([*cases, *added])), workers.backends
