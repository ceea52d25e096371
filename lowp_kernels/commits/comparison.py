"""Two commits measured in turns, on the same inputs and against the same exact results.

A *pair* is one kernel on one case, in the old commit (the base) and the new, and the *plan* lists
them all. A pair has a *runner* for each commit's kernel, and `both` is empty unless the two are ok.
A *pass* measures a pair in one process of each commit. It is repeated in new ones until the time is
decided (`is_settled`) and any change of error is confirmed (`needs_more_processes`). A rise in
error is then tried on more inputs. The *budget* is the time after which most retests of speed stop.
"""

import hashlib
import math
import pickle
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from lowp_kernels.cases.label import Label
from lowp_kernels.commits.commit_workers import CommitWorkers
from lowp_kernels.commits.gated_tests.runner import CallRunner
from lowp_kernels.commits.kernel_pair import KernelPair
from lowp_kernels.commits.more_inputs import find_causes, risen_results
from lowp_kernels.commits.plan import Plan
from lowp_kernels.commits.turns import take_pass
from lowp_kernels.measure.measurement import Inputs
from lowp_kernels.measure.runner import restart, take_turns
from lowp_kernels.measure.truth import CaseTruth
from lowp_kernels.numbers.formats import Array
from lowp_kernels.ops.op import CaseError
from lowp_kernels.records.pytest_format import thin
from lowp_kernels.records.record import Record, Run
from lowp_kernels.regression import speed
from lowp_kernels.regression.error import error_findings
from lowp_kernels.regression.finding import Finding, not_compared
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import changed_fingerprint, reason_to_accept
from lowp_kernels.support.console import track
from lowp_kernels.support.files import writing

_ROUNDS_ALONE = 8
"""The samples of time for a kernel that only one commit has, or whose failure is tried again."""


def _is_same_input(old: Sequence[Array], new: Sequence[Array]) -> bool:
    return [(x.dtype, x.tobytes()) for x in old] == [(x.dtype, x.tobytes()) for x in new]


def _hold_apart(pair: KernelPair) -> None:
    """Hold each commit's test to its own truth, since no test can be given another's input."""
    pair.has_one_truth = pair.has_more_inputs = False
    for runner in pair.both:
        assert isinstance(runner, CallRunner)
        runner.truth.require_steady()
        runner.is_apart = True


@contextmanager
def _comparing(pairs: Sequence[KernelPair]) -> Iterator[None]:
    """Mark the pairs as compared after the block, or as not compared if their reference fails."""
    obstacle = None
    try:
        yield
    except CaseError as error:
        obstacle = not_compared(f"its reference failed: {error}", is_the_bases_fault=True)
    for pair in pairs:
        pair.obstacle = obstacle if pair.has_kernel else None


class CommitComparison:
    """Measures every pair of a plan, and leaves what it finds in the pairs."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self._old, self._new, self._plan, self._settings = plan.old, plan.new, plan, settings
        self._truths: dict[Label, tuple[CaseTruth, str]] = {}
        """For each case, the truth that both commits were held to, and its fingerprint."""
        self._input_files: dict[Label, Path] = {}
        self._pairs = [pair for pairs in plan.pairs.values() for pair in pairs]
        self._kernels = sum(bool(pair.both) for pair in self._pairs)
        """The count of kernels in both commits, among which the risk of a false alarm is shared."""
        self._deadline = time.monotonic() + settings.budget_seconds

    @property
    def _is_past_budget(self) -> bool:
        return time.monotonic() > self._deadline

    def _choose_truth(self, case: Label, pairs: Sequence[KernelPair]) -> CaseTruth:
        """Choose the truth that both commits are held to, and record each one's fingerprint.

        That is the old one's, unless it runs nothing or the settings accept the new fingerprint.
        """
        running = {
            self._old: [pair.old for pair in pairs if pair.old and pair.old.ok],
            self._new: [pair.new for pair in pairs if pair.new and pair.new.ok],
        }
        truths = {side: side.truth_of(runners[0]) for side, runners in running.items() if runners}
        # Nothing is being timed, so both can work at once.
        waits = {side: truth.start_preparing(case.id) for side, truth in truths.items()}
        fingerprints = {side: wait() for side, wait in waits.items()}
        for side, fingerprint in fingerprints.items():
            for runner in running[side]:
                runner.record.fingerprint = fingerprint
        is_changed = len(set(fingerprints.values())) > 1
        if is_changed and pairs[0].both and pairs[0].both[0].record.test:
            _hold_apart(pairs[0])
            is_changed = False
        change = changed_fingerprint(fingerprints.get(self._old), fingerprints.get(self._new))
        records = (pair.both[1].record for pair in pairs if pair.both)
        reasons = (reason_to_accept(self._settings, record, change) for record in records)
        is_accepted = is_changed and any(reasons)
        side = self._new if is_accepted or self._old not in fingerprints else self._old
        self._truths[case] = truths[side], fingerprints[side]
        return truths[side]

    def _retry_old_inputs(self, case: Label, pairs: Sequence[KernelPair], used: Inputs) -> None:
        """Run both commits on the old inputs too, as new ones may hide errors."""
        inputs, truth = self._old.truth.inputs(), self._new.truth
        if all(map(_is_same_input, inputs, used)):
            return
        truth.prepare(case.id, inputs)
        for pair in (pair for pair in pairs if pair.both):
            old, new = (runner.again() for runner in pair.both)
            take_turns([old, new], inputs, truth, 2)
            if old.ok and new.ok:
                rule = self._settings.error
                findings = error_findings(old.record, new.record, rule, where=" on the old input")
                pair.findings_on_old_inputs += [
                    finding for finding in findings if finding.effect == "worse"
                ]
            elif not old.ok:
                text = f"on the old input, the base gave no result: {old.record.reason}"
                pair.findings_on_old_inputs.append(not_compared(text, is_the_bases_fault=True))
            else:
                text = f"on the old input, {new.record.status}: {new.record.reason}"
                pair.findings_on_old_inputs.append(Finding("status", "worse", text))

    def _threshold(self, pair: KernelPair) -> float:
        """Give the least slowdown that fails. A pass with None for this takes no extra rounds."""
        return self._settings.least_slowdown(pair.both[1].record)

    def _first_pass(self, pair: KernelPair, inputs: Inputs) -> None:
        """Measure a pair's kernels. If only the base's fails, see whether it does so again."""
        truth = self._truths[pair.case][0]
        if pair.both:
            is_timed = pair.is_timed and not self._is_past_budget
            threshold = self._threshold(pair) if is_timed else None
            changes = take_pass(pair.both, inputs, truth, threshold)
            pair.add_pass(changes, self._settings, self._kernels)
        elif pair.new and pair.new.ok:
            take_turns([pair.new], inputs, truth, _ROUNDS_ALONE)
        elif pair.old:  # With no successor it needs no time: it is enough to know that it ran.
            take_turns([pair.old], inputs, truth, 0)
        if pair.old and pair.only_the_base_failed:
            take_turns([again := pair.old.again()], inputs, truth, _ROUNDS_ALONE)
            pair.fails_every_time = again.record.status == pair.old.record.status

    def _measure_case(self, case: Label, pairs: Sequence[KernelPair], folder: Path) -> None:
        """Give a case's pairs their first pass, and save its inputs in `folder` for any retest."""
        if not any(runner and runner.ok for pair in pairs for runner in (pair.old, pair.new)):
            return
        truth = self._choose_truth(case, pairs)
        inputs = truth.inputs()
        for pair in pairs:
            self._first_pass(pair, inputs)
        if truth is self._new.truth and any(pair.both for pair in pairs):
            self._retry_old_inputs(case, pairs, inputs)
        # Cases that differ only in layout or threads share their inputs.
        name = hashlib.sha256(f"{case.data} {self._truths[case][1]}".encode()).hexdigest()
        self._input_files[case] = path = folder / name
        if any(pair.both and not pair.is_settled for pair in pairs) and not path.exists():
            with writing(path), path.open("wb") as file:
                pickle.dump(inputs, file, pickle.HIGHEST_PROTOCOL)

    def _needs_retest(self, pair: KernelPair) -> bool:
        if pair.obstacle or not pair.both:
            return False
        may_wait = not pair.may_be_large(self._settings) and self._is_past_budget
        return pair.needs_more_processes or not (pair.is_settled or may_wait)

    def _next_retests(self) -> list[KernelPair]:
        """List the pairs to measure again. Under a budget, likely regressions go first."""
        pairs = list(filter(self._needs_retest, self._pairs))
        if self._deadline == math.inf:
            return pairs
        pairs.sort(key=lambda pair: -pair.slowdown(self._settings))
        # A slowdown of 1 is just at the threshold, and 0.8 is a rough choice for near it.
        urgent = [p for p in pairs if p.needs_more_processes or p.slowdown(self._settings) > 0.8]
        return urgent or pairs

    def _retest(self, pair: KernelPair) -> None:
        """Take one more pass: with the truth if the error is in doubt, and else for time alone."""
        threshold = None if pair.is_settled else self._threshold(pair)
        if pair.needs_more_processes:
            (truth := self._truths[pair.case][0]).prepare(pair.case.id)
            pair.processes += 1
            changes = take_pass(pair.both, truth.inputs(), truth, threshold)
        else:
            changes = take_pass(pair.both, self._input_files[pair.case], None, threshold)
        if threshold:
            pair.add_pass(changes, self._settings, self._kernels)

    def _measure(self, folder: Path) -> None:
        for case in track(list(self._plan.pairs), "measuring"):
            with _comparing(pairs := self._plan.pairs[case]):
                self._measure_case(case, pairs, folder)
        for number in count(1):
            if not (retests := self._next_retests()):
                return
            restart([runner for pair in retests for runner in pair.both])
            for pair in filter(self._needs_retest, track(retests, f"retest {number}")):
                with _comparing([pair]):
                    self._retest(pair)

    def _explain_rises(self) -> None:
        """Find out of each rise in error whether it is chance or a loss."""
        running = (pair for pair in self._pairs if pair.both and not pair.obstacle)
        # A broken promise fails whatever its cause.
        keeping = (x for x in running if x.has_more_inputs and not x.both[1].record.failed)
        risen = {pair: names for pair in keeping if (names := risen_results(pair.both))}
        for pair in track(list(risen), "trying more inputs") if risen else ():
            with _comparing([pair]):
                pair.causes = find_causes(pair.both, self._truths[pair.case][0], risen[pair])

    def run(self) -> list[str]:
        """Measure every pair of the plan, and give the notes on how that went."""
        with tempfile.TemporaryDirectory(prefix="lowp-") as folder:
            self._measure(Path(folder))
        self._explain_rises()
        timed = [(p.timing, p.is_settled) for p in self._pairs if p.timing and p.both]
        if not (left := sum(x.outcome == "inconclusive" and not done for x, done in timed)):
            return []
        return [
            f"The budget of {self._settings.budget_seconds:g} s ran out with {left} of "
            f"{len(timed)} times left open. Every error is settled, and so is any slowdown of "
            f"{speed.GROSS:g}× or more. With no budget, every time gets all its retests."
        ]

    def measured(self, side: CommitWorkers) -> Run:
        """Give a commit's records for the store, less those that ran on the other's inputs.

        `unrelated` backends are left out too, as they use none of the commit's code.
        """
        run, unrelated = replace(side.start_run(), complete=True), side.unrelated
        records: dict[tuple[Label, str], Record] = {}
        for pair in self._pairs:
            runner = pair.old if side is self._old else pair.new
            if runner is None or pair.obstacle or runner.backend in unrelated:
                continue
            record = runner.record
            # The slice holds the fingerprint of the truth that was used, or nothing if none was.
            used = self._truths.get(pair.case, ())[1:]
            if record.fingerprint in (None, *used) or not pair.has_one_truth:
                samples = thin(record.samples) if pair.is_timed else []
                records[record.case, record.kernel] = replace(record, samples=samples)
        run.records = list(records.values())
        return run
