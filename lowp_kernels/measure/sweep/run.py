"""Sweeps from their tasks to their records."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import asdict, replace
from itertools import islice

from lowp_kernels.measure.case import Case
from lowp_kernels.measure.contestant import line_up
from lowp_kernels.measure.record import Record
from lowp_kernels.measure.sweep.checkpoint import Subject
from lowp_kernels.measure.sweep.crews import Crew
from lowp_kernels.measure.sweep.figures import Figures, Findings, strict
from lowp_kernels.measure.sweep.hosts import SweepError
from lowp_kernels.measure.sweep.space import Space
from lowp_kernels.measure.sweep.task import Entrant, is_by_angle
from lowp_kernels.measure.team import Team
from lowp_kernels.ops.error import UlpError
from lowp_kernels.support.names import one_line

_TICK_SECONDS = 1.0


class Sweep:
    """One space, and the team's kernels for it."""

    def __init__(self, space: Space, team: Team, accuracies: Sequence[str]) -> None:
        self.space, self.label = space, space.label
        case = Case.from_id(space.case_id)
        lined_up = [c for member in team.players for c in line_up(team, member, case, accuracies)]
        self._records = [replace(c.record, case=self.label, traffic=None) for c in lined_up]
        self.entrants: dict[int, Entrant] = {
            n: (c.member.source, str(c.record.accuracy)) for n, c in enumerate(lined_up) if c.ok
        }

    def _running(self, found: Findings) -> dict[int, Figures]:
        every = {n: found.kernels.setdefault(n, Figures()) for n in self.entrants}
        return {n: figures for n, figures in every.items() if figures.status == "ok"}

    def done(self, found: Findings) -> int:
        """How many tasks every kernel has behind it."""
        return min((len(f.tasks) for f in self._running(found).values()), default=self.space.tasks)

    def run(self, crew: Crew, found: Findings, tick: Callable[[int], None]) -> None:
        """Adds what is missing to `found`. `tick` gets the crew's size about once a second."""

        def lacking(task: int) -> dict[int, Entrant]:
            running = self._running(found).items()
            return {n: self.entrants[n] for n, figures in running if task not in figures.tasks}

        waiting = filter(lacking, range(self.space.tasks))
        pending: set[Future[Findings]] = set()
        size, due = 0, 0.0
        while self.done(found) < self.space.tasks:
            if time.monotonic() >= due:
                size, due = crew.size(), time.monotonic() + _TICK_SECONDS
                tick(size)
            # Few are queued, so that a kernel that hangs is soon left out.
            for task in islice(waiting, max(2 * size + 1 - len(pending), 0)):
                pending.add(crew.submit(self.space, lacking(task), task))
            finished, pending = wait(pending, _TICK_SECONDS, FIRST_COMPLETED)
            for future in finished:
                found.add(_result(future))

    def _record(self, blank: Record, figures: Figures, fingerprint: int) -> Record:
        if figures.status != "ok" or not figures.worst:
            return replace(blank, status=figures.status, reason=figures.reason)
        _, errors, wrong = zip(*figures.bins.values(), strict=True)
        by_angle, worst = is_by_angle(self.label.op), asdict(figures.worst)
        facts = {
            "inputs": self.space.count,
            "sampled": self.space.is_sampled,
            "worst": {key: worst[key] for key in ("inputs", "exact", "rounded", "got")}
            | {"ulp": strict(figures.worst.ulp)},
            "axis": "angle" if by_angle else "binade",
            "bins": figures.rows(by_angle),
        }
        error = UlpError(max(errors), max(errors), sum(wrong), figures.special_mismatches, None)
        return replace(blank, error=error, fingerprint=f"{fingerprint:016x}", sweep=facts)

    def records(self, found: Findings) -> list[Record]:
        """Once it has run."""
        fingerprint = sum(found.fingerprints.values()) % 2**64
        return [
            self._record(blank, found.kernels[n], fingerprint) if n in self.entrants else blank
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


def subject_of(sweeps: Sequence[Sweep]) -> Subject:
    kernels = (f"{source} {accuracy}" for s in sweeps for source, accuracy in s.entrants.values())
    return Subject([sweep.label.id for sweep in sweeps], list(dict.fromkeys(kernels)))
