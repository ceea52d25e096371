"""Two commits measured in turns, on the same inputs and against the same reference."""

import pickle
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np

from lowp_kernels.formats import Array
from lowp_kernels.history import speed
from lowp_kernels.history.project import Track
from lowp_kernels.history.pytest_format import thin
from lowp_kernels.history.settings import Settings
from lowp_kernels.history.side import Selection, Side, UmpireError
from lowp_kernels.history.verdict import Comparison, Finding, error_findings, excuse, judge, pair_up
from lowp_kernels.measure.compare import start_run
from lowp_kernels.measure.contestant import Contestant, Judge, line_up, renew, take_turns
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.record import Record, Run
from lowp_kernels.measure.trial import SAMPLE_SECONDS
from lowp_kernels.support.files import writing

_ROUNDS, _RETEST_ROUNDS_IF_SLOW = 8, 4
_FEW_ROUNDS = 4
"""Enough for the error, for bits that vary and for a gross slowdown."""
_CHECKS, _CHECKS_IF_VARYING = 2, 8
"""In how many processes a change of error is measured: bits may be steady only within one."""


@dataclass
class _Match:
    old: Contestant | None
    new: Contestant | None
    is_timed: bool
    passes: list[Array] = field(default_factory=list)
    timing: speed.Speed | None = None
    settled: bool = False
    checks: int = 1
    more: list[Finding] = field(default_factory=list)

    @property
    def both(self) -> list[Contestant]:
        """Both, if both run."""
        return [self.old, self.new] if self.old and self.new and self.old.ok and self.new.ok else []

    @property
    def needs_checking(self) -> bool:
        old, new = (contestant.record for contestant in self.both)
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
            old, new = (contestant.record for contestant in self.both)
            self.passes.append(np.log(np.divide(new.samples[-rounds:], old.samples[-rounds:])))
            least = settings.least_slowdown(new)
            self.timing, self.settled = speed.from_turns(self.passes, least, kernels)


class Duel:
    def __init__(
        self, old: Side, new: Side, selection: Selection, settings: Settings, *, timed: bool
    ) -> None:
        self._is_timed = timed
        self._old, self._new, self._selection, self._settings = old, new, selection, settings
        self._umpires: dict[Label, Judge] = {}
        self._matches: dict[Label, list[_Match]] = {}
        self._fingerprints: dict[Label, str | None] = {}
        """Of the inputs and the reference that both commits were held to."""
        self._deadline = time.monotonic() + settings.budget_seconds

    @property
    def _is_past_budget(self) -> bool:
        return time.monotonic() > self._deadline

    def _line_up(self, case: Label) -> list[_Match]:
        wanted, owners, is_timed = self._selection.kernels, {}, {}
        records: list[list[Record]] = [[], []]
        for side, own in zip((self._old, self._new), records, strict=True):
            for source, member in side.members if case in side.cases else ():
                for one in line_up(side.team, member, case, self._selection.accuracies):
                    record = one.record
                    key = case.id, source.name, "" if record.is_default else record.accuracy or ""
                    own.append(record)
                    owners[id(record)] = one
                    if wanted is None or key in wanted:
                        is_timed[id(record)] = self._is_timed and (wanted is None or wanted[key])
        pairs = ((id(old), id(new)) for old, new in pair_up(*records))
        return [
            _Match(owners.get(old), owners.get(new), any(map(is_timed.get, (old, new))))
            for old, new in pairs
            if old in is_timed or new in is_timed
        ]

    def _yardstick(self, case: Label, matches: Sequence[_Match]) -> tuple[Judge, bool]:
        """The old commit's, unless the settings accept the new one. Says if they did."""
        running = (
            (self._old.umpire, [m.old.record for m in matches if m.old and m.old.ok]),
            (self._new.umpire, [m.new.record for m in matches if m.new and m.new.ok]),
        )
        # Nothing is being timed, so both can work at once.
        for umpire, records in running:
            if records:
                umpire.start_preparing(case.id)
        fingerprints = [umpire.answer() if records else None for umpire, records in running]
        for fingerprint, (_, records) in zip(fingerprints, running, strict=True):
            for record in records:
                record.fingerprint = fingerprint
        if fingerprints[0] is None:
            self._fingerprints[case] = fingerprints[1]
            return self._new.umpire, False
        accepted = fingerprints[0] != fingerprints[1] and any(
            excuse(self._settings, match.both[1].record, "fingerprint", fingerprints[1])
            for match in matches
            if match.both
        )
        self._fingerprints[case] = fingerprints[accepted]
        return (self._new if accepted else self._old).umpire, accepted

    def _check_old_inputs(
        self, case: Label, matches: Sequence[_Match], used: Sequence[Array]
    ) -> None:
        """New inputs may be kinder, so both commits also run on the old ones."""
        inputs, umpire = self._old.umpire.inputs(), self._new.umpire
        if all(a.tobytes() == b.tobytes() for a, b in zip(inputs, used, strict=True)):
            return
        umpire.prepare(case.id, inputs)
        for match in (match for match in matches if match.both):
            old, new = (contestant.again() for contestant in match.both)
            take_turns([old, new], inputs, umpire, 2)
            if old.ok and new.ok:
                findings = error_findings(old.record, new.record, " on the old input")
                match.more += [finding for finding in findings if finding.effect == "worse"]
            elif old.ok:
                text = f"on the old input, {new.record.status}: {new.record.reason}"
                match.more.append(Finding("status", "worse", text))

    def _first_pass(self, case: Label, kernels: int) -> Sequence[Array]:
        matches = self._line_up(case)
        turns = [c for m in matches for c in (m.both or filter(None, [m.new])) if c.ok]
        # An old kernel with no successor needs no time: it is enough to know that it ran.
        left = [m.old for m in matches if m.old and m.old.ok and not m.both]
        inputs: Sequence[Array] = ()
        if turns or left:
            umpire, is_new_yardstick = self._yardstick(case, matches)
            inputs, self._umpires[case] = umpire.inputs(), umpire
            take_turns(left, inputs, umpire, 0)
            is_timed = any(match.is_timed for match in matches) and not self._is_past_budget
            rounds = _ROUNDS if is_timed else _FEW_ROUNDS
            take_turns(list(dict.fromkeys(turns)), inputs, umpire, rounds, in_pairs=True)
            for match in matches:
                match.add_pass(rounds, self._settings, kernels)
            if is_new_yardstick:
                self._check_old_inputs(case, matches, inputs)
        self._matches[case] = matches
        return inputs

    def _is_due(self, match: _Match) -> bool:
        if not match.both:
            return False
        may_wait = not match.is_gross(self._settings) and self._is_past_budget
        return match.needs_checking or not (match.settled or may_wait)

    def _next_retests(self) -> dict[Label, list[_Match]]:
        """Likely regressions have the budget first, and the largest of them come first."""
        due = [(case, m) for case, own in self._matches.items() for m in own if self._is_due(m)]
        due.sort(key=lambda item: -item[1].slowdown(self._settings))
        urgent = [(c, m) for c, m in due if m.needs_checking or m.slowdown(self._settings) > 0.8]
        found: dict[Label, list[_Match]] = {}
        for case, match in urgent or due:
            found.setdefault(case, []).append(match)
        return found

    def _retest(self, case: Label, match: _Match, inputs: Sequence[Array], kernels: int) -> None:
        umpire = self._umpires[case] if match.needs_checking else None
        if umpire:
            umpire.prepare(case.id)
            match.checks += 1
        is_slow = any((c.record.seconds or 0) > SAMPLE_SECONDS for c in match.both)
        rounds = 0 if match.settled else _RETEST_ROUNDS_IF_SLOW if is_slow else _ROUNDS
        take_turns(match.both, inputs, umpire, rounds, in_pairs=True)
        if rounds:
            match.add_pass(rounds, self._settings, kernels)

    def _measure(self, problems: list[str], track: Track, folder: Path) -> None:
        cases = list(dict.fromkeys([*self._new.cases, *self._old.cases]))
        saved: dict[Label, Path] = {}
        for case in track(cases, "measuring"):
            try:
                inputs = self._first_pass(case, len(cases))
            except UmpireError as error:
                problems.append(f"the reference of {case.id} failed: {error}")
                continue
            if any(map(self._is_due, self._matches[case])):
                saved[case] = folder / str(len(saved))
                with writing(saved[case]):
                    saved[case].write_bytes(pickle.dumps(inputs))
        kernels = sum(bool(match.both) for match in self._all_matches())
        for number in count(1):
            if not (retests := self._next_retests()):
                return
            renew([c for matches in retests.values() for match in matches for c in match.both])
            for case in track(list(retests), f"retest {number}"):
                if matches := list(filter(self._is_due, retests[case])):
                    inputs = pickle.loads(saved[case].read_bytes())
                    for match in matches:
                        self._retest(case, match, inputs, kernels)

    def _all_matches(self) -> Iterator[_Match]:
        return (match for matches in self._matches.values() for match in matches)

    def run(self, comparison: Comparison, track: Track) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="lowp-") as folder:
                self._measure(comparison.problems, track, Path(folder))
        finally:
            comparison.verdicts = [
                judge(
                    (_record(m.old), _record(m.new)),
                    m.timing if m.both else None,
                    self._settings,
                    one_yardstick=True,
                    more=m.more,
                )
                for m in self._all_matches()
            ]
        timed = [(m.timing, m.settled) for m in self._all_matches() if m.timing and m.both]
        if left := sum(x.outcome == "inconclusive" and not settled for x, settled in timed):
            comparison.notes.append(
                f"The budget of {self._settings.budget_seconds:g} s ran out with {left} of "
                f"{len(timed)} times left open. Every error is settled, and so is any slowdown of "
                f"{speed.GROSS:g}× or more. `budget_seconds` under [tool.lowp] allows more."
            )

    def measured(self, side: Side) -> Run:
        """What can be stored as this commit's: not what ran on the other commit's inputs."""
        run, unrelated = replace(start_run(side.team), complete=True), side.unrelated
        records: dict[tuple[Label, str], Record] = {}
        for match in self._all_matches():
            one = match.old if side is self._old else match.new
            if one is None or one.member in unrelated:
                continue
            record = one.record
            if record.fingerprint in (None, self._fingerprints.get(record.case)):
                samples = thin(record.samples) if match.is_timed else []
                records[record.case, record.kernel] = replace(record, samples=samples)
        run.records = list(records.values())
        return run


def _record(contestant: Contestant | None) -> Record | None:
    return contestant.record if contestant else None
