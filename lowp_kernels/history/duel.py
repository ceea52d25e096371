"""Two commits measured in turns, on the same inputs and against the same reference."""

import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from lowp_kernels.formats import Array
from lowp_kernels.history import speed
from lowp_kernels.history.project import Track
from lowp_kernels.history.settings import Settings
from lowp_kernels.history.side import Side, UmpireError
from lowp_kernels.history.verdict import Comparison, Finding, error_findings, excuse, judge, pair_up
from lowp_kernels.measure.contestant import ROUNDS, Contestant, Judge, line_up, renew, take_turns
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.record import Record
from lowp_kernels.measure.trial import SAMPLE_SECONDS

_RETEST_ROUNDS, _RETEST_ROUNDS_IF_SLOW = 8, 4
_CHECKS, _CHECKS_IF_VARYING = 2, 8
"""In how many processes a change of error is measured: bits may be steady only within one."""


@dataclass
class _Match:
    old: Contestant | None
    new: Contestant | None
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

    def add_pass(self, rounds: int, settings: Settings, kernels: int) -> None:
        self.timing, self.settled = None, True
        if self.both:
            old, new = (contestant.record for contestant in self.both)
            self.passes.append(np.log(np.divide(new.samples[-rounds:], old.samples[-rounds:])))
            least = settings.least_slowdown(new)
            self.timing, self.settled = speed.from_turns(self.passes, least, kernels)


class Duel:
    def __init__(
        self, old: Side, new: Side, accuracies: Sequence[str], settings: Settings, *, timed: bool
    ) -> None:
        self._is_timed = timed
        self._old, self._new, self._accuracies, self._settings = old, new, accuracies, settings
        self._umpires: dict[Label, Judge] = {}
        self._matches: dict[Label, list[_Match]] = {}

    def _line_up(self, case: Label) -> list[_Match]:
        sides = [
            [c for m in side.team.members for c in line_up(side.team, m, case, self._accuracies)]
            if case in side.cases
            else []
            for side in (self._old, self._new)
        ]
        owner = {id(c.record): c for side in sides for c in side}
        pairs = pair_up([c.record for c in sides[0]], [c.record for c in sides[1]])
        return [_Match(owner.get(id(old)), owner.get(id(new))) for old, new in pairs]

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
            return self._new.umpire, False
        accepted = fingerprints[0] != fingerprints[1] and any(
            excuse(self._settings, match.both[1].record, "fingerprint", fingerprints[1])
            for match in matches
            if match.both
        )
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
            take_turns(list(dict.fromkeys(turns)), inputs, umpire, ROUNDS)
            for match in matches:
                match.add_pass(ROUNDS, self._settings, kernels)
            if is_new_yardstick:
                self._check_old_inputs(case, matches, inputs)
        self._matches[case] = matches
        return inputs

    def _suspects(self, case: Label) -> list[_Match]:
        return [
            match
            for match in self._matches[case]
            if match.both and (match.needs_checking or (self._is_timed and not match.settled))
        ]

    def _retest(self, case: Label, inputs: Sequence[Array], kernels: int) -> None:
        for match in self._suspects(case):
            umpire = self._umpires[case] if match.needs_checking else None
            if umpire:
                umpire.prepare(case.id)
                match.checks += 1
            is_slow = any((c.record.seconds or 0) > SAMPLE_SECONDS for c in match.both)
            rounds = _RETEST_ROUNDS_IF_SLOW if is_slow else _RETEST_ROUNDS
            if match.settled or not self._is_timed:
                rounds = 0
            take_turns(match.both, inputs, umpire, rounds)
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
            if self._suspects(case):
                saved[case] = folder / str(len(saved))
                saved[case].write_bytes(pickle.dumps(inputs))
        kernels = sum(bool(m.both) for matches in self._matches.values() for m in matches)
        for number in count(1):
            if not (cases := [case for case in saved if self._suspects(case)]):
                return
            renew([c for case in cases for match in self._suspects(case) for c in match.both])
            for case in track(cases, f"retest {number}"):
                self._retest(case, pickle.loads(saved[case].read_bytes()), kernels)

    def run(self, comparison: Comparison, track: Track) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="lowp-") as folder:
                self._measure(comparison.problems, track, Path(folder))
        finally:
            comparison.verdicts = [
                judge(
                    (_record(m.old), _record(m.new)),
                    m.timing if m.both and self._is_timed else None,
                    self._settings,
                    one_yardstick=True,
                    more=m.more,
                )
                for matches in self._matches.values()
                for m in matches
            ]


def _record(contestant: Contestant | None) -> Record | None:
    return contestant.record if contestant else None
