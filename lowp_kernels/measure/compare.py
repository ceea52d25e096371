"""Backends measured side by side."""

import signal
from collections.abc import Sequence
from datetime import UTC, datetime

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.backends import BackendInfo, BackendWorkers
from lowp_kernels.measure.reference import CaseTruth
from lowp_kernels.measure.runner import runners_for, take_turns
from lowp_kernels.ops import OPS
from lowp_kernels.ops.op import CaseError
from lowp_kernels.records.machine import describe_machine
from lowp_kernels.records.record import SAMPLES, Record, Run
from lowp_kernels.support.console import track
from lowp_kernels.support.status import say


def start_run(workers: BackendWorkers) -> Run:
    backends = *workers.chosen, *workers.added_peers
    loaded = {one.name: one.description for one in backends if one.problem is None}
    return Run(describe_machine(), loaded, datetime.now(UTC).isoformat(timespec="seconds"))


def compare(
    workers: BackendWorkers,
    reference: CaseTruth,
    case: Label,
    accuracies: Sequence[str],
    backends: Sequence[BackendInfo] = (),
) -> list[Record]:
    """One case on the given backends, or else on all. Raises CaseError."""
    peers = workers.added_peers if workers.added_peers and OPS[case.op].eager else []
    chosen = backends or [*workers.chosen, *peers]
    runners = [one for backend in chosen for one in runners_for(workers, backend, case, accuracies)]
    if running := [runner for runner in runners if runner.ok]:
        fingerprint = reference.prepare(case.id)
        take_turns(runners, reference.inputs(), reference, SAMPLES)
        for runner in running:
            runner.record.fingerprint = fingerprint
            if runner.ok:
                runner.measure_copy()
    return [runner.record for runner in runners]


def compare_all(workers: BackendWorkers, cases: Sequence[Label], accuracies: Sequence[str]) -> Run:
    """After Ctrl-C the run is not complete, and has the cases measured so far."""
    workers.note_problems()
    workers.add_peers()
    run, reference = start_run(workers), CaseTruth()
    try:
        for case in track(cases, "measuring"):
            try:
                run.records += compare(workers, reference, case, accuracies)
            except (CaseError, MemoryError) as error:
                cause = error if isinstance(error, CaseError) else "out of memory"
                run.problems.append(f"cannot measure {case.id}: {cause}")
        run.complete = True
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second one must not cost the rows either.
        say(f"interrupted after {len({record.case for record in run.records})} cases")
    return run
