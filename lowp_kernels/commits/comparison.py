"""Two commits measured in turns, on the same inputs and against the same reference."""

import pickle
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.commit_workers import CommitWorkers
from lowp_kernels.commits.selection import Selection
from lowp_kernels.measure.compare import start_run
from lowp_kernels.measure.reference import CaseReference
from lowp_kernels.measure.runner import KernelRunner, restart, runners_for, take_turns
from lowp_kernels.measure.timing import SAMPLE_SECONDS
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.records.pytest_format import thin
from lowp_kernels.records.record import Record, Run
from lowp_kernels.regression import speed, verdict
from lowp_kernels.regression.error import error_findings
from lowp_kernels.regression.finding import Finding
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison, Verdict
from lowp_kernels.support.console import track
from lowp_kernels.support.files import writing

_ROUNDS, _RETEST_ROUNDS_IF_SLOW = 8, 4
_FEW_ROUNDS = 4
"""Enough for the error, for bits that vary and for a gross slowdown."""
_CHECKS, _CHECKS_IF_VARYING = 2, 8
"""In how many processes a change of error is measured: bits may be steady only within one."""


@dataclass
class _KernelPair:
    """One kernel on one case in both commits, and what is known of its change so far."""

    case: Label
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
        """The two runners if both are still running, and otherwise none."""
        return [self.old, self.new] if self.old and self.new and self.old.ok and self.new.ok else []

    @property
    def needs_checking(self) -> bool:
        old, new = (runner.record for runner in self.both)
        enough = _CHECKS_IF_VARYING if old.least or new.least else _CHECKS
        return self.checks < enough and any(error_findings(old, new, "any"))

    def slowdown(self, settings: Settings) -> float:
        """The estimated slowdown over the threshold, or zero once the timing is decided."""
        if self.settled or not (self.timing and self.both):
            return 0.0
        return (self.timing.ratio - 1) / settings.least_slowdown(self.both[1].record)

    def may_be_large(self, settings: Settings) -> bool:
        """Whether the slowdown may be so large that it is retested even past the budget."""
        is_large = self.timing is not None and self.timing.ratio**2 > speed.GROSS
        return is_large and self.slowdown(settings) > 1

    def add_pass(self, rounds: int, settings: Settings, kernels: int) -> None:
        self.timing, self.settled = None, True
        if self.both and self.is_timed:
            old, new = (runner.record for runner in self.both)
            self.passes.append(np.log(np.divide(new.samples[-rounds:], old.samples[-rounds:])))
            least = settings.least_slowdown(new)
            self.timing, self.settled = speed.from_turns(self.passes, least, kernels)

    def conclude(self, settings: Settings) -> Verdict:
        old, new = (runner.record if runner else None for runner in (self.old, self.new))
        timing = self.timing if self.both else None
        return verdict.verdict_on((old, new), timing, settings, same_reference=True, more=self.more)


class CommitComparison:
    def __init__(
        self, sides: Sequence[CommitWorkers], selection: Selection, settings: Settings
    ) -> None:
        (self._old, self._new), self._selection, self._settings = sides, selection, settings
        self._references: dict[Label, tuple[CaseReference, str]] = {}
        """The one that both commits were held to, and its fingerprint."""
        self._pairs: list[_KernelPair] = []
        self._deadline = time.monotonic() + settings.budget_seconds

    @property
    def _is_past_budget(self) -> bool:
        return time.monotonic() > self._deadline

    def _pair_kernels(self, case: Label) -> list[_KernelPair]:
        selection, runners = self._selection, {}
        timed: dict[int, bool] = {}
        records: list[list[Record]] = [[], []]
        for side, own in zip((self._old, self._new), records, strict=True):
            for source, backend in side.with_sources if case in side.cases else ():
                for runner in runners_for(side, backend, case, selection.accuracies):
                    own.append(record := runner.record)
                    runners[id(record)] = runner
                    key = case.id, source.name, "" if record.is_default else record.accuracy or ""
                    if key in (wanted := selection.kernels or {key: selection.is_timed}):
                        timed[id(record)] = wanted[key]
        return [
            _KernelPair(case, runners.get(old), runners.get(new), any(map(timed.get, (old, new))))
            for old, new in (map(id, pair) for pair in verdict.pair_up(*records))
            if old in timed or new in timed
        ]

    def _choose_reference(self, case: Label, pairs: Sequence[_KernelPair]) -> CommitWorkers:
        """The old commit, unless it runs nothing or the settings accept the new fingerprint."""
        running = {
            self._old: [pair.old.record for pair in pairs if pair.old and pair.old.ok],
            self._new: [pair.new.record for pair in pairs if pair.new and pair.new.ok],
        }
        # Nothing is being timed, so both can work at once.
        waits = {side: side.reference.start_preparing(case.id) for side in running if running[side]}
        found = {side: wait() for side, wait in waits.items()}
        for side, fingerprint in found.items():
            for record in running[side]:
                record.fingerprint = fingerprint
        change = verdict.changed_fingerprint(found.get(self._old), found.get(self._new))
        records = (pair.both[1].record for pair in pairs if pair.both)
        reasons = (verdict.reason_to_accept(self._settings, record, change) for record in records)
        is_accepted = len(set(found.values())) > 1 and any(reasons)
        side = self._new if is_accepted or self._old not in found else self._old
        self._references[case] = side.reference, found[side]
        return side

    def _check_old_inputs(
        self, case: Label, pairs: Sequence[_KernelPair], used: Sequence[Array]
    ) -> None:
        """New inputs may hide errors, so both commits also run on the old ones."""
        inputs, reference = self._old.reference.inputs(), self._new.reference
        if all(a.tobytes() == b.tobytes() for a, b in zip(inputs, used, strict=True)):
            return
        reference.prepare(case.id, inputs)
        for pair in (pair for pair in pairs if pair.both):
            old, new = (runner.again() for runner in pair.both)
            take_turns([old, new], inputs, reference, 2)
            if old.ok and new.ok:
                rule = self._settings.error
                findings = error_findings(old.record, new.record, rule, " on the old input")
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
            side = self._choose_reference(case, pairs)
            reference, inputs = side.reference, side.reference.inputs()
            take_turns(left, inputs, reference, 0)
            is_timed = any(pair.is_timed for pair in pairs) and not self._is_past_budget
            rounds = _ROUNDS if is_timed else _FEW_ROUNDS
            take_turns(list(dict.fromkeys(turns)), inputs, reference, rounds, in_pairs=True)
            for pair in pairs:
                pair.add_pass(rounds, self._settings, kernels)
            if side is self._new and any(pair.both for pair in pairs):
                self._check_old_inputs(case, pairs, inputs)
        self._pairs += pairs
        return inputs

    def _is_due(self, pair: _KernelPair) -> bool:
        if not pair.both:
            return False
        may_wait = not pair.may_be_large(self._settings) and self._is_past_budget
        return pair.needs_checking or not (pair.settled or may_wait)

    def _next_retests(self) -> list[_KernelPair]:
        """The pairs to measure again: likely regressions, the largest first, or else the rest."""
        due = sorted(filter(self._is_due, self._pairs), key=lambda p: -p.slowdown(self._settings))
        return [p for p in due if p.needs_checking or p.slowdown(self._settings) > 0.8] or due

    def _retest(self, pair: _KernelPair, inputs: Sequence[Array], kernels: int) -> None:
        reference = self._references[pair.case][0] if pair.needs_checking else None
        if reference:
            reference.prepare(pair.case.id)
            pair.checks += 1
        is_slow = any((c.record.seconds or 0) > SAMPLE_SECONDS for c in pair.both)
        rounds = 0 if pair.settled else _RETEST_ROUNDS_IF_SLOW if is_slow else _ROUNDS
        take_turns(pair.both, inputs, reference, rounds, in_pairs=True)
        if rounds:
            pair.add_pass(rounds, self._settings, kernels)

    def _measure(self, problems: list[str], folder: Path) -> None:
        cases = list(dict.fromkeys([*self._new.cases, *self._old.cases]))
        saved: dict[Label, Path] = {}
        for case in track(cases, "measuring"):
            try:
                inputs = self._first_pass(case, len(cases))
            except CaseError as error:
                problems.append(f"cannot measure {case.id}: {error}")
                continue
            if any(pair.case == case and self._is_due(pair) for pair in self._pairs):
                saved[case] = folder / str(len(saved))
                with writing(saved[case]):
                    saved[case].write_bytes(pickle.dumps(inputs))
        kernels = sum(bool(pair.both) for pair in self._pairs)
        for number in count(1):
            if not (retests := self._next_retests()):
                return
            restart([runner for pair in retests for runner in pair.both])
            for pair in filter(self._is_due, track(retests, f"retest {number}")):
                self._retest(pair, pickle.loads(saved[pair.case].read_bytes()), kernels)

    def run(self, comparison: Comparison) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="lowp-") as folder:
                self._measure(comparison.problems, Path(folder))
        finally:
            comparison.verdicts = [pair.conclude(self._settings) for pair in self._pairs]
        timed = [(p.timing, p.settled) for p in self._pairs if p.timing and p.both]
        if left := sum(x.outcome == "inconclusive" and not settled for x, settled in timed):
            comparison.notes.append(
                f"The budget of {self._settings.budget_seconds:g} s ran out with {left} of "
                f"{len(timed)} times left open. Every error is settled, and so is any slowdown of "
                f"{speed.GROSS:g}× or more. `budget_seconds` under [tool.lowp] allows more."
            )

    def measured(self, side: CommitWorkers) -> Run:
        """This commit's records for the store, less those that ran on the other's inputs."""
        run, unrelated = replace(start_run(side), complete=True), side.unrelated
        records: dict[tuple[Label, str], Record] = {}
        for pair in self._pairs:
            one = pair.old if side is self._old else pair.new
            if one is None or one.backend in unrelated:
                continue
            record = one.record
            if record.fingerprint in (None, *self._references.get(pair.case, ())[1:]):
                samples = thin(record.samples) if pair.is_timed else []
                records[record.case, record.kernel] = replace(record, samples=samples)
        run.records = list(records.values())
        return run
