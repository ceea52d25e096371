"""Backends measured side by side, one case after another."""

import signal
from collections.abc import Sequence

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.runner import runners_for, running, take_turns
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.ops import OPS
from lowp_kernels.ops.op import CaseError
from lowp_kernels.records.machine import describe_machine
from lowp_kernels.records.record import SAMPLES, Record, Run, now
from lowp_kernels.support.console import track
from lowp_kernels.support.status import say


def start_run(workers: BackendWorkers) -> Run:
    """Make a run with no records yet, which describes this machine and the loaded backends."""
    backends = *workers.chosen, *workers.added_peers
    loaded = {backend.name: backend.description for backend in backends if backend.problem is None}
    return Run(describe_machine(), loaded, now())


def compare(
    workers: BackendWorkers,
    truth: CaseTruth,
    case: Label,
    accuracies: Sequence[str],
    backends: Sequence[BackendInfo] = (),
    *,
    judge: bool = False,
) -> list[Record]:
    """Measure one case on the given backends, or else on all. Raises CaseError.

    With `judge`, each kernel that has promised nothing gets the verdict of the check's rule.
    `accuracies` keeps only the kernels of those classes, such as "fast", unless it is empty.
    """
    # A user's op that is defined by torch code is also timed as that code, unasked.
    peers = workers.added_peers if workers.added_peers and OPS[case.op].eager else []
    chosen = backends or [*workers.chosen, *peers]
    runners = [x for backend in chosen for x in runners_for(workers, backend, case, accuracies)]
    if running(runners):
        fingerprint = truth.prepare(case.id)
        for runner in running(runners):
            runner.is_judged = judge and runner.record.promise is None
            runner.record.fingerprint = fingerprint
        take_turns(runners, truth.inputs(), truth, SAMPLES)
    for runner in running(runners):
        runner.measure_copy()  # A plain copy of as many bytes is the ceiling for its speed.
    return [runner.record for runner in runners]


def compare_all(workers: BackendWorkers, cases: Sequence[Label], accuracies: Sequence[str]) -> Run:
    """Measure every case. After Ctrl-C the run is not complete, and has those measured so far."""
    workers.note_problems()
    workers.add_peers()
    run, truth = start_run(workers), CaseTruth()
    try:
        for case in track(cases, "measuring"):
            try:
                run.records += compare(workers, truth, case, accuracies, judge=True)
            except (CaseError, MemoryError) as error:
                cause = error if isinstance(error, CaseError) else "out of memory"
                run.problems.append(f"cannot measure {case.id}: {cause}")
        run.complete = True
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not lose the records.
        say(f"interrupted after {len({record.case for record in run.records})} cases")
    return run
