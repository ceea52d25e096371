"""Cases for every kernel that a backend declares, and none that it cannot run."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from lowp_kernels.cases.formats import cases_in_format
from lowp_kernels.cases.label import Label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers, Declared
from lowp_kernels.measure.runner import runners_for
from lowp_kernels.support.status import UsageError
from lowp_kernels.workers.worker import WorkerError

Candidates = Callable[[str, str], Sequence[Sequence[Label]]]
"""`cases_in_format`, here or in a commit's worker."""


def _offered(workers: BackendWorkers, backend: BackendInfo, case: Label) -> set[Declared]:
    """Find the backend's kernels whose format and signature fit the case."""
    if all(kernel[:2] != (case.op, case.dtype) for kernel in backend.kernels):
        return set()
    records = (runner.record for runner in runners_for(workers, backend, case, ()))
    return {Declared(case.op, case.dtype, x.accuracy) for x in records if x.accuracy}


def _accepted(workers: BackendWorkers, backend: BackendInfo, case: Label) -> set[Declared]:
    """Find those of the offered kernels that do not decline the case when they are called."""
    kernels = _offered(workers, backend, case)
    for kernel in list(kernels):
        with suppress(WorkerError):  # A kernel that fails has a case all the more.
            if workers.worker(backend.source).ask("declines", case.id, kernel.accuracy):
                kernels.remove(kernel)
    return kernels


def covered_by(
    workers: BackendWorkers, backend: BackendInfo, cases: Sequence[Label]
) -> set[Declared]:
    return {kernel for case in cases for kernel in _offered(workers, backend, case)}


def missing_cases(
    workers: BackendWorkers, backend: BackendInfo, covered: set[Declared], candidates: Candidates
) -> list[Label]:
    """Choose cases for the backend's kernels that are not `covered`.

    A kernel whose op has no case at all gets the op's default cases, in its own format. A further
    format of the op gets one small case.
    """
    added: list[Label] = []
    for kernel in backend.kernels:
        if kernel in covered:
            continue
        defaults, every = candidates(kernel.op, kernel.dtype)
        found = []
        if all(other.op != kernel.op for other in covered):
            found = [case for case in defaults if kernel in _accepted(workers, backend, case)]
        running = (case for case in every if kernel in _accepted(workers, backend, case))
        found = found or list(islice(running, 1))
        added, covered = added + found, covered | covered_by(workers, backend, found)
    return added


def cases_for(
    choice: Choice, names: Sequence[str], timeout: float
) -> tuple[list[Label], list[BackendInfo]]:
    """List the chosen cases that one of the named backends runs, and describe those backends.

    With an empty choice, every kernel that they declare gets a case.
    """
    with (workers := BackendWorkers.here(names, timeout)).started_for_cases(choice) as chosen:
        for problem in workers.problems():
            raise UsageError(problem)
        backends = workers.backends
        takers = {case: [_accepted(workers, x, case) for x in backends] for case in chosen}
        cases: list[Label] = [case for case in chosen if any(takers[case])]
        added: list[Label] = []
        for number, backend in enumerate(backends) if choice == Choice() else ():
            covered = {kernel for kernels in takers.values() for kernel in kernels[number]}
            covered |= {kernel for case in added for kernel in _accepted(workers, backend, case)}
            added += missing_cases(workers, backend, covered, cases_in_format)
        return list(dict.fromkeys(cases + added)), backends
