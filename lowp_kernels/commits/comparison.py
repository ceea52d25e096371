"""Two commits measured in turns, on the same inputs and against the same reference."""

import pickle
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.commit_workers import CommitWorkers
from lowp_kernels.commits.project import Track
from lowp_kernels.commits.selection import Selection
from lowp_kernels.measure.compare import start_run
from lowp_kernels.measure.reference import Reference
from lowp_kernels.measure.runner import KernelRunner, restart, runners_for, take_turns
from lowp_kernels.measure.timing import SAMPLE_SECONDS
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.records.pytest_format import thin
from lowp_kernels.records.record import Record, Run
from lowp_kernels.regression import speed
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import (
    Comparison,
    Finding,
    error_findings,
    pair_up,
    reason_to_accept,
    verdict_on,
)
from lowp_kernels.support.files import writing

_ROUNDS, _RETEST_ROUNDS_IF_SLOW = 8, 4
_FEW_ROUNDS = 4
"""Enough for the error, for bits that vary and for a gross slowdown."""
_CHECKS, _CHECKS_IF_VARYING = 2, 8
"""In how many processes a change of error is measured: bits may be steady only within one."""


@dataclass
class _KernelPair:
    """One kernel on one case in both commits, and what is known of its change so far."""

    old: KernelRunner | None
    new: KernelRunner | None
    is_timed: bool
    passes: list[Array] = field(default_factory=list)
    timing: speed.Speed | None = None
    settled: bool = False
    checks: int = 1
    more: list[Finding] = field(default_factory=list)

    @property
    def both(self) -> list[KernelRunner]:
        """Both, if both run."""
        return [self.old, self.new] if self.old and self.new and self.old.ok and self.new.ok else []

    @property
    def needs_checking(self) -> bool:
        old, new = (runner.record for runner in self.both)
        enough = _CHECKS_IF_VARYING if old.least or new.least else _CHECKS
        return self.checks < enough and any(error_findings(old, new))

    def slowdown(self, settings: Settings) -> float:
        """While its time is open, the estimate as a multiple of the threshold. Otherwise zero."""
        if self.settled or not (self.timing and self.both):
            return 0.0
        return (self.timing.ratio - 1) / settings.least_slowdown(self.both[1].record)

    def is_gross(self, settings: Settings) -> bool:
        """Whether it may be: the estimate can rest on a few rounds."""
        return (
            bool(self.timing and self.timing.ratio**2 > speed.GROSS) and self.slowdown(settings) > 1
        )

    def add_pass(self, rounds: int, settings: Settings, kernels: int) -> None:
        self.timing, self.settled = None, True
        if self.both and self.is_timed:
            old, new = (runner.record for runner in self.both)
            self.passes.append(np.log(np.divide(new.samples[-rounds:], old.samples[-rounds:])))
            least = settings.least_slowdown(new)
            self.timing, self.settled = speed.from_turns(self.passes, least, kernels)


class CommitComparison:
    def __init__(
        self,
        old: CommitWorkers,
        new: CommitWorkers,
        selection: Selection,
        settings: Settings,
        *,
        timed: bool,
    ) -> None:
        self._is_timed = timed
        self._old, self._new, self._selection, self._settings = old, new, selection, settings
        self._references: dict[Label, Reference] = {}
        self._pairs: dict[Label, list[_KernelPair]] = {}
        self._fingerprints: dict[Label, str | None] = {}
        """Of the inputs and the reference that both commits were held to."""
        self._deadline = time.monotonic() + settings.budget_seconds

    @property
    def _is_past_budget(self) -> bool:
        return time.monotonic() > self._deadline

    def _pair_kernels(self, case: Label) -> list[_KernelPair]:
        wanted, owners, is_timed = self._selection.kernels, {}, {}
        records: list[list[Record]] = [[], []]
        for side, own in zip((self._old, self._new), records, strict=True):
            for source, backend in side.backends if case in side.cases else ():
                for one in runners_for(side.workers, backend, case, self._selection.accuracies):
                    record = one.record
                    key = case.id, source.name, "" if record.is_default else record.accuracy or ""
                    own.append(record)
                    owners[id(record)] = one
                    if wanted is None or key in wanted:
                        is_timed[id(record)] = self._is_timed and (wanted is None or wanted[key])
        keys = ((id(old), id(new)) for old, new in pair_up(*records))
        return [
            _KernelPair(owners.get(old), owners.get(new), any(map(is_timed.get, (old, new))))
            for old, new in keys
            if old in is_timed or new in is_timed
        ]

    def _choose_reference(
        self, case: Label, pairs: Sequence[_KernelPair]
    ) -> tuple[Reference, bool]:
        """The old commit's, unless the settings accept the new one. Says if they did."""
        running = (
            (self._old.reference, [p.old.record for p in pairs if p.old and p.old.ok]),
            (self._new.reference, [p.new.record for p in pairs if p.new and p.new.ok]),
        )
        # Nothing is being timed, so both can work at once.
        waits = [one.start_preparing(case.id) if records else None for one, records in running]
        fingerprints = [wait() if wait else None for wait in waits]
        for fingerprint, (_, records) in zip(fingerprints, running, strict=True):
            for record in records:
                record.fingerprint = fingerprint
        if fingerprints[0] is None:
            self._fingerprints[case] = fingerprints[1]
            return self._new.reference, False
        accepted = fingerprints[0] != fingerprints[1] and any(
            reason_to_accept(self._settings, pair.both[1].record, "fingerprint", fingerprints[1])
            for pair in pairs
            if pair.both
        )
        self._fingerprints[case] = fingerprints[accepted]
        return (self._new if accepted else self._old).reference, accepted

    def _check_old_inputs(
        self, case: Label, pairs: Sequence[_KernelPair], used: Sequence[Array]
    ) -> None:
        """New inputs may be kinder, so both commits also run on the old ones."""
        inputs, reference = self._old.reference.inputs(), self._new.reference
        if all(a.tobytes() == b.tobytes() for a, b in zip(inputs, used, strict=True)):
            return
        reference.prepare(case.id, inputs)
        for pair in (pair for pair in pairs if pair.both):
            old, new = (runner.again() for runner in pair.both)
            take_turns([old, new], inputs, reference, 2)
            if old.ok and new.ok:
                findings = error_findings(old.record, new.record, " on the old input")
                pair.more += [finding for finding in findings if finding.effect == "worse"]
            elif old.ok:
                text = f"on the old input, {new.record.status}: {new.record.reason}"
                pair.more.append(Finding("status", "worse", text))

    def _first_pass(self, case: Label, kernels: int) -> Sequence[Array]:
        pairs = self._pair_kernels(case)
        turns = [c for p in pairs for c in (p.both or filter(None, [p.new])) if c.ok]
        # An old kernel with no successor needs no time: it is enough to know that it ran.
        left = [p.old for p in pairs if p.old and p.old.ok and not p.both]
        inputs: Sequence[Array] = ()
        if turns or left:
            reference, is_new_reference = self._choose_reference(case, pairs)
            inputs, self._references[case] = reference.inputs(), reference
            take_turns(left, inputs, reference, 0)
            is_timed = any(pair.is_timed for pair in pairs) and not self._is_past_budget
            rounds = _ROUNDS if is_timed else _FEW_ROUNDS
            take_turns(list(dict.fromkeys(turns)), inputs, reference, rounds, in_pairs=True)
            for pair in pairs:
                pair.add_pass(rounds, self._settings, kernels)
            if is_new_reference:
                self._check_old_inputs(case, pairs, inputs)
        self._pairs[case] = pairs
        return inputs

    def _is_due(self, pair: _KernelPair) -> bool:
        if not pair.both:
            return False
        may_wait = not pair.is_gross(self._settings) and self._is_past_budget
        return pair.needs_checking or not (pair.settled or may_wait)

    def _next_retests(self) -> dict[Label, list[_KernelPair]]:
        """Likely regressions have the budget first, and the largest of them come first."""
        due = [(case, p) for case, own in self._pairs.items() for p in own if self._is_due(p)]
        due.sort(key=lambda item: -item[1].slowdown(self._settings))
        urgent = [(c, p) for c, p in due if p.needs_checking or p.slowdown(self._settings) > 0.8]
        found: dict[Label, list[_KernelPair]] = {}
        for case, pair in urgent or due:
            found.setdefault(case, []).append(pair)
        return found

    def _retest(
        self, case: Label, pair: _KernelPair, inputs: Sequence[Array], kernels: int
    ) -> None:
        reference = self._references[case] if pair.needs_checking else None
        if reference:
            reference.prepare(case.id)
            pair.checks += 1
        is_slow = any((c.record.seconds or 0) > SAMPLE_SECONDS for c in pair.both)
        rounds = 0 if pair.settled else _RETEST_ROUNDS_IF_SLOW if is_slow else _ROUNDS
        take_turns(pair.both, inputs, reference, rounds, in_pairs=True)
        if rounds:
            pair.add_pass(rounds, self._settings, kernels)

    def _measure(self, problems: list[str], track: Track, folder: Path) -> None:
        cases = list(dict.fromkeys([*self._new.cases, *self._old.cases]))
        saved: dict[Label, Path] = {}
        for case in track(cases, "measuring"):
            try:
                inputs = self._first_pass(case, len(cases))
            except CaseError as error:
                problems.append(f"cannot measure {case.id}: {error}")
                continue
            if any(map(self._is_due, self._pairs[case])):
                saved[case] = folder / str(len(saved))
                with writing(saved[case]):
                    saved[case].write_bytes(pickle.dumps(inputs))
        kernels = sum(bool(pair.both) for pair in self._all_pairs())
        for number in count(1):
            if not (retests := self._next_retests()):
                return
            restart([c for pairs in retests.values() for pair in pairs for c in pair.both])
            for case in track(list(retests), f"retest {number}"):
                if pairs := list(filter(self._is_due, retests[case])):
                    inputs = pickle.loads(saved[case].read_bytes())
                    for pair in pairs:
                        self._retest(case, pair, inputs, kernels)

    def _all_pairs(self) -> Iterator[_KernelPair]:
        return (pair for pairs in self._pairs.values() for pair in pairs)

    def run(self, comparison: Comparison, track: Track) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="lowp-") as folder:
                self._measure(comparison.problems, track, Path(folder))
        finally:
            comparison.verdicts = [
                verdict_on(
                    (_record(p.old), _record(p.new)),
                    p.timing if p.both else None,
                    self._settings,
                    same_reference=True,
                    more=p.more,
                )
                for p in self._all_pairs()
            ]
        timed = [(p.timing, p.settled) for p in self._all_pairs() if p.timing and p.both]
        if left := sum(x.outcome == "inconclusive" and not settled for x, settled in timed):
            comparison.notes.append(
                f"The budget of {self._settings.budget_seconds:g} s ran out with {left} of "
                f"{len(timed)} times left open. Every error is settled, and so is any slowdown of "
                f"{speed.GROSS:g}× or more. `budget_seconds` under [tool.lowp] allows more."
            )

    def measured(self, side: CommitWorkers) -> Run:
        """What can be stored as this commit's: not what ran on the other commit's inputs."""
        run, unrelated = replace(start_run(side.workers), complete=True), side.unrelated
        records: dict[tuple[Label, str], Record] = {}
        for pair in self._all_pairs():
            one = pair.old if side is self._old else pair.new
            if one is None or one.backend in unrelated:
                continue
            record = one.record
            if record.fingerprint in (None, self._fingerprints.get(record.case)):
                samples = thin(record.samples) if pair.is_timed else []
                records[record.case, record.kernel] = replace(record, samples=samples)
        run.records = list(records.values())
        return run


def _record(runner: KernelRunner | None) -> Record | None:
    return runner.record if runner else None
