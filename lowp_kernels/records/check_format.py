"""The records in a file of `lowp check`, for `lowp diff` and `lk.load_results`.

A *task* is a file with the reference code and its inputs, and becomes a record's case. A *solution*
is a file with a kernel for that task, and becomes the record's backend.
"""

from collections import Counter
from dataclasses import replace

import msgspec

from lowp_kernels.accuracy.rule import CheckStatus, ResultCheck
from lowp_kernels.cases.label import Label
from lowp_kernels.records.lowp_format import Json, record_from_json, require_known_format
from lowp_kernels.records.record import Record, Run
from lowp_kernels.support.names import short_paths

GRADIENT = "gradient of "
"""The prefix of a gradient's name among a check's results."""


class _Check(msgspec.Struct):
    task: str | None
    solution: str
    status: CheckStatus
    results: dict[str, ResultCheck]
    fault: str | None = None
    problem: str | None = None
    seconds: float | None = None
    record: Json | None = None

    @property
    def reason(self) -> str:
        faults = (f"{x.name}: {x.message}" for x in self.results.values() if x.fault)
        return self.fault or self.problem or "; ".join(faults)


class _File(msgspec.Struct):
    dtype: str
    set: dict[str, object]
    """The task's variables that were overridden with `--set`."""
    checks: list[_Check]
    compute: str | None = None
    may_write: bool = False
    complete: bool = False
    machine: dict[str, object] = {}
    started: str = ""

    def case_of(self, task: str) -> Label:
        """Label a check by its task and the command's settings, so that only like ones compare."""
        words = [task, self.dtype]
        words += sorted(f"{name}={value}" for name, value in self.set.items())
        if self.compute:
            words.append(f"--compute={self.compute}")
        if self.may_write:
            words.append("--may-write")
        if any(name.startswith(GRADIENT) for x in self.checks for name in x.results):
            words.append("--grad")
        return Label(" ".join(words))


def run_in(document: Json) -> Run:
    """Read the checks as a run, in which a failed one is an error. Raises ValueError."""
    require_known_format(document)
    try:
        file = msgspec.convert(document, _File, strict=False)  # An infinity is stored as text.
    except msgspec.ValidationError as error:
        raise ValueError(f"it is damaged: {error}") from None
    run = Run(file.machine, started=file.started, complete=file.complete)
    solutions_per_task = Counter(check.task for check in file.checks)
    names = short_paths([check.solution for check in file.checks])
    # Two levels of KernelBench may have tasks of one name.
    tasks = short_paths([check.task or check.solution for check in file.checks])
    for check, name, task in zip(file.checks, names, tasks, strict=True):
        if check.status == "unjudged":
            run.problems.append(f"{name} could not be judged: {check.reason}")
            continue
        # A task's only solution is compared with the other run's, whatever their files are called.
        kernel = "solution" if solutions_per_task[check.task] == 1 else name
        record = Record(file.case_of(task), kernel, "unspecified")  # A solution has no promise.
        if check.status == "failed":
            record.clear("error", f"its check failed: {check.reason}")
        elif check.record:
            record = replace(record_from_json(check.record), case=record.case, backend=kernel)
        elif check.seconds:
            record.samples = [check.seconds]
        run.records.append(record)
    return run
