"""Run one sweep: hand its tasks to an executor, and make a record of each kernel's findings.

A *task* is a numbered stretch of the sweep's inputs, which are its `Space`. An *executor* runs
tasks here or on a cluster, and its *size* is how many it can run at once.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from itertools import islice

from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.measure.runner import runners_for
from lowp_kernels.measure.sweep.executors import Executor, SweepError
from lowp_kernels.measure.sweep.findings import Findings, KernelFindings
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import Kernels
from lowp_kernels.records.lowp_format import worst_as_json
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.names import one_line

_TICK_SECONDS = 1.0  # How often the caller gets a turn, to show progress and save a checkpoint.


class Sweep:
    """One space of inputs, the kernels that run on it, and what they have found so far."""

    def __init__(self, space: Space, workers: BackendWorkers, accuracies: Sequence[str]) -> None:
        self.space, self.label = space, space.label
        case = space.case
        # These never run. They tell which kernels serve the case, and begin each one's record.
        runners = [x for one in workers.chosen for x in runners_for(workers, one, case, accuracies)]
        self._blank_records = [
            replace(x.record, case=self.label, traffic=None, flops=None) for x in runners
        ]
        self.kernels: Kernels = {
            n: (x.backend.source, str(x.record.accuracy)) for n, x in enumerate(runners) if x.ok
        }
        self.findings = Findings()

    def _tasks_done(self) -> dict[int, set[int]]:
        """Give the finished tasks of each kernel that has not failed."""
        every = {n: self.findings.kernels.setdefault(n, KernelFindings()) for n in self.kernels}
        return {n: kernel.tasks for n, kernel in every.items() if kernel.status == "ok"}

    def _kernels_lacking(self, task: int) -> Kernels:
        return {n: self.kernels[n] for n, tasks in self._tasks_done().items() if task not in tasks}

    @property
    def done(self) -> int:
        """The number of tasks that every kernel has finished."""
        return min(map(len, self._tasks_done().values()), default=self.space.tasks)

    def run(self, executor: Executor) -> Iterator[int]:
        """Run the tasks that the findings lack. Yields the executor's size about once a second."""
        waiting = filter(self._kernels_lacking, range(self.space.tasks))
        pending: set[Future[Findings]] = set()
        next_tick = 0.0
        while self.done < self.space.tasks:
            if time.monotonic() >= next_tick:
                yield (size := executor.size())
                next_tick = time.monotonic() + _TICK_SECONDS
            # About two tasks for each worker keep it busy. More would go on calling a hung kernel.
            for task in islice(waiting, max(2 * size + 1 - len(pending), 0)):
                pending.add(executor.submit(self.space, self._kernels_lacking(task), task))
            finished, pending = wait(pending, _TICK_SECONDS, FIRST_COMPLETED)
            try:
                for future in finished:
                    self.findings.add(future.result())
            except SweepError:
                raise
            except Exception as error:
                raise SweepError(
                    f"the cluster failed a task ({one_line(error)}). Its scheduler and workers all "
                    "need this version of lowp-kernels"
                ) from None

    def _record(self, blank: Record, kernel: KernelFindings) -> Record:
        if kernel.status != "ok" or not kernel.worst:
            return replace(blank, status=kernel.status, reason=kernel.reason)
        by_angle = self.space.elementwise.gives_angle
        facts = {
            "inputs": self.space.count,
            "sampled": self.space.is_sampled,
            "operands": self.space.case.definition.operands,
            "worst": {"inputs": kernel.worst_inputs, **worst_as_json(kernel.worst)},
            "axis": "angle" if by_angle else "binade",
            "bins": list(kernel.stored_bins(by_angle)),
        }
        fingerprint = sum(self.findings.fingerprints.values()) % 2**64  # The same in any order.
        results = {name: Figures(error=error) for name, error in kernel.errors.items()}
        return replace(blank, fingerprint=f"{fingerprint:016x}", sweep=facts).with_results(results)

    def records(self) -> list[Record]:
        """Make a record for each kernel, once the sweep has run."""
        return [
            self._record(blank, self.findings.kernels[n]) if n in self.kernels else blank
            for n, blank in enumerate(self._blank_records)
        ]
