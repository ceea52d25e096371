"""One sweep: its tasks handed to an executor, and their findings made into records."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import replace
from itertools import islice

from lowp_kernels.measure.backends import BackendWorkers
from lowp_kernels.measure.runner import runners_for
from lowp_kernels.measure.sweep.executors import Executor, SweepError
from lowp_kernels.measure.sweep.figures import Findings, KernelFindings
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import KernelName
from lowp_kernels.records.lowp_format import worst_as_json
from lowp_kernels.records.record import Figures, Record
from lowp_kernels.support.names import one_line

_TICK_SECONDS = 1.0


class Sweep:
    """One space, and the backends' kernels for it."""

    def __init__(self, space: Space, workers: BackendWorkers, accuracies: Sequence[str]) -> None:
        self.space, self.label = space, space.label
        case = space.case
        runners = [x for one in workers.chosen for x in runners_for(workers, one, case, accuracies)]
        self._records = [replace(x.record, case=self.label, traffic=None) for x in runners]
        self.kernels: dict[int, KernelName] = {
            n: (x.backend.source, str(x.record.accuracy)) for n, x in enumerate(runners) if x.ok
        }

    def _running(self, found: Findings) -> dict[int, KernelFindings]:
        every = {n: found.kernels.setdefault(n, KernelFindings()) for n in self.kernels}
        return {n: figures for n, figures in every.items() if figures.status == "ok"}

    def done(self, found: Findings) -> int:
        """How many tasks every kernel has behind it."""
        return min((len(f.tasks) for f in self._running(found).values()), default=self.space.tasks)

    def run(self, executor: Executor, found: Findings) -> Iterator[int]:
        """Adds what is missing to `found`. Yields the executor's size about once a second."""

        def lacking(task: int) -> dict[int, KernelName]:
            running = self._running(found).items()
            return {n: self.kernels[n] for n, figures in running if task not in figures.tasks}

        waiting = filter(lacking, range(self.space.tasks))
        pending: set[Future[Findings]] = set()
        size, due = 0, 0.0
        while self.done(found) < self.space.tasks:
            if time.monotonic() >= due:
                size, due = executor.size(), time.monotonic() + _TICK_SECONDS
                yield size
            # Few are queued, so that a kernel that hangs is soon left out.
            for task in islice(waiting, max(2 * size + 1 - len(pending), 0)):
                pending.add(executor.submit(self.space, lacking(task), task))
            finished, pending = wait(pending, _TICK_SECONDS, FIRST_COMPLETED)
            for future in finished:
                found.add(_result(future))

    def _record(self, blank: Record, figures: KernelFindings, fingerprint: int) -> Record:
        if figures.status != "ok" or not figures.worst:
            return replace(blank, status=figures.status, reason=figures.reason)
        by_angle, errors = self.space.elementwise.gives_angle, figures.errors
        facts = {
            "inputs": self.space.count,
            "sampled": self.space.is_sampled,
            "operands": self.space.case.definition.operands,
            "worst": {"inputs": figures.worst_inputs, **worst_as_json(figures.worst)},
            "axis": "angle" if by_angle else "binade",
            "bins": figures.rows(by_angle),
        }
        results = {name: Figures(error=error) for name, error in errors.items()}
        return replace(blank, fingerprint=f"{fingerprint:016x}", sweep=facts).with_results(results)

    def records(self, found: Findings) -> list[Record]:
        """A record for each kernel, once the sweep has run."""
        fingerprint = sum(found.fingerprints.values()) % 2**64
        return [
            self._record(blank, found.kernels[n], fingerprint) if n in self.kernels else blank
            for n, blank in enumerate(self._records)
        ]


def _result(future: Future[Findings]) -> Findings:
    try:
        return future.result()
    except SweepError:
        raise
    except (CancelledError, Exception) as error:
        raise SweepError(
            f"the cluster failed a task ({one_line(error)}). Its scheduler and workers all need "
            "this version of lowp-kernels"
        ) from None
