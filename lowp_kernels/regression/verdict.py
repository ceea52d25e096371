"""What changed between two records of a kernel, and whether that fails the gate.

The *base* is the old commit. A kernel's *class* is its `accuracy`: exact, fast or unspecified. An
`accept` entry in the settings lets a regression pass. A `Finding` takes a topic, an effect, a text
and a `trade`: the key and the value that such an entry needs. Unless accepted, it `fails` if its
effect is "worse", and `is_owed` if that is "not compared". Either way it `blocks` the gate.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lowp_kernels.accuracy.figures import ULP_TOLERANCE
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.records.record import Record
from lowp_kernels.regression.chance import Cause
from lowp_kernels.regression.error import error_findings, spread_of
from lowp_kernels.regression.finding import Finding, TradeValue, not_compared, show_ratio
from lowp_kernels.regression.memory import have_like_peaks, memory_findings
from lowp_kernels.regression.settings import SLOWDOWN, Entry, Settings
from lowp_kernels.regression.speed import DOUBLED, GROSS, Speed
from lowp_kernels.support.names import format_apart, format_percent, listing
from lowp_kernels.support.status import BAD_USAGE, FAILED

OUTCOMES = (
    *("regressed", "not compared", "accepted", "improved", "inconclusive"),
    *("new", "unchanged", "skipped"),
)
"""What a verdict can be, the gravest first. It is the first of these that fits."""


@dataclass(frozen=True)
class Verdict:
    """All that changed for one kernel on one case. A side that lacks the kernel has no record."""

    old: Record | None
    new: Record | None
    findings: Sequence[Finding]
    speed: Speed | None = None

    @property
    def record(self) -> Record:
        """The record that names the kernel: the new one, unless only the old has its class."""
        known = [record for record in (self.new, self.old) if record]
        return next((record for record in known if record.accuracy), known[0])

    @property
    def outcome(self) -> str:
        effects = {finding.effect for finding in self.findings}
        is_measured = self.new and self.new.is_measured
        fits = {
            "regressed": any(finding.fails for finding in self.findings),
            "not compared": any(finding.is_owed for finding in self.findings),
            "accepted": any(finding.accepted_for for finding in self.findings),
            "improved": "better" in effects,
            "inconclusive": "inconclusive" in effects,
            "new": is_measured and not (self.old and self.old.is_measured),
            "unchanged": is_measured,
        }
        return next((name for name in OUTCOMES if fits.get(name)), "skipped")

    def accepted_by(self, settings: Settings) -> "Verdict":
        """Give this verdict with each finding marked as accepted that an `accept` entry covers."""
        findings = []
        for finding in self.findings:
            reason = reason_to_accept(settings, self.record, finding) if finding.blocks else None
            findings.append(replace(finding, accepted_for=reason) if reason else finding)
        return replace(self, findings=findings)


@dataclass
class Comparison:
    """The verdicts on all kernels between two commits or runs, which `old` and `new` name."""

    old: str
    new: str
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the comparison is not whole. With any, the gate cannot pass."""

    @property
    def gaps(self) -> list[str]:
        """What is missing from it: its problems, and then a line for all that was not compared."""
        owed = [(v.record, x) for v in self.verdicts for x in v.findings if x.is_owed]
        if not owed:
            return self.problems
        record, finding = owed[0]
        others = f", and {len(owed) - 1} more" if len(owed) > 1 else ""
        first = f"{record.kernel} on {record.case.id} ({finding.text})"
        return [*self.problems, f"not compared: {first}{others}"]

    @property
    def is_whole(self) -> bool:
        """Whether there is no problem, and every comparison was either made or excused."""
        return not self.gaps

    @property
    def status(self) -> int:
        """The exit status of a command that ends with this comparison."""
        if not self.is_whole:
            return BAD_USAGE
        return FAILED if self.having("regressed") else 0

    def _measured_on_both_sides(self) -> list[tuple[Record, Record]]:
        pairs = [(v.old, v.new) for v in self.verdicts if v.old and v.new]
        return [(old, new) for old, new in pairs if old.is_measured and new.is_measured]

    def note_unknown_peaks(self) -> None:
        both = self._measured_on_both_sides()
        if count := sum(not have_like_peaks(old, new) for old, new in both):
            self.notes.append(
                f"Peak memory is not compared for {count} of {len(both)}, where a side has no "
                "figure, or has it for other threads or another device."
            )

    def note_unknown_errors(self) -> None:
        both = self._measured_on_both_sides()
        if count := sum(not (old.error and new.error) for old, new in both):
            self.notes.append(
                f"The error is unknown for {count} of {len(both)}, where a run holds times alone."
            )

    def having(self, *outcomes: str) -> list[Verdict]:
        return [v for outcome in outcomes for v in self.verdicts if v.outcome == outcome]


Pair = tuple[Record | None, Record | None]


def pair_up(old: Sequence[Record], new: Sequence[Record]) -> list[Pair]:
    """Pair records by case, backend and class, and then a backend's remaining ones in order."""
    groups: dict[tuple[str, str], tuple[list[Record], list[Record]]] = {}
    for side, records in enumerate((old, new)):
        for record in records:
            groups.setdefault((record.case.id, record.backend), ([], []))[side].append(record)
    pairs: list[Pair] = []
    for before, after in groups.values():
        classes = {record.accuracy for record in before}
        spare = [record for record in after if record.accuracy not in classes]
        for record in before:
            # A record with no class says why the backend ran no kernel at all.
            same = next((r for r in after if r.accuracy in (record.accuracy, None)), None)
            partner = same or next(iter(spare), None)
            spare = [r for r in spare if r is not partner]
            pairs.append((record, partner))
        pairs += [(None, record) for record in spare]
    return pairs


def _status_text(record: Record) -> str:
    return ": ".join(filter(None, (record.status, record.reason)))


def _status_findings(old: Record | None, new: Record | None) -> Iterator[Finding]:
    """Find whether the kernel fails, is gone or is mended, and what is odd about its results."""
    if new and new.failed:
        again = "still fails: " if old and old.failed else ""
        yield Finding("status", "worse", f"{again}{new.problem}")
    elif old and old.error and new and new.samples and not new.error:
        yield Finding("status", "worse", "its error is no longer measured", ("gone", True))
    elif old and (old.is_measured or old.failed) and not (new and new.is_measured):
        yield Finding("status", "worse", _status_text(new) if new else "gone", ("gone", True))
    elif old and old.status in ("unavailable", "timeout") and new and new.is_measured:
        why = f"the base gave no result: {_status_text(old)}"
        yield not_compared(why, is_the_bases_fault=True)
    elif old and old.failed:
        yield Finding("status", "better", f"no longer fails ({old.problem})")
    if new and new.review:
        yield from (Finding("status", "note", text) for text in new.review.notes)
    if new and new.least and new.error:  # `least`, the lowest error, is set only if bits vary.
        ulp, count = spread_of(new, "max_ulp"), spread_of(new, "misrounded")
        lowest, highest = format_apart(*ulp)
        spread = f"max ULP {lowest} to {highest}, misrounded {count[0]:,} to {count[1]:,}"
        yield Finding("status", "note", f"its bits vary from run to run: {spread}")


def _promise_findings(old: Record, new: Record) -> Iterator[Finding]:
    if old.accuracy in ACCURACIES and new.accuracy in ACCURACIES and old.accuracy != new.accuracy:
        text = f"accuracy class {old.accuracy} → {new.accuracy}"
        if ACCURACIES.index(new.accuracy) > ACCURACIES.index(old.accuracy):
            yield Finding("promise", "worse", text, ("accuracy", new.accuracy))
        else:
            yield Finding("promise", "better", text)


def _undecided_time(speed: Speed, why: str, threshold: float) -> Finding:
    """Report a time that could not be judged. It passes, unless it seems to have doubled."""
    text = f"time {format_percent(speed.ratio - 1, signed=True)}, {why}"
    if speed.ratio >= max(DOUBLED, 1 + threshold):
        advice = f"{text}, and too much to pass: measure it again"
        return Finding("speed", "not compared", advice, (SLOWDOWN, 100 * (speed.ratio - 1)))
    return Finding("speed", "inconclusive", text)


def _speed_findings(speed: Speed, record: Record, settings: Settings) -> Iterator[Finding]:
    change, allowed = speed.ratio - 1, settings.threshold_for(record)
    setting = f"{SLOWDOWN} = {100 * allowed:g}"
    if speed.outcome == "slower":
        # `least_slowdown` is the lower of the base's threshold and the new one. A slowdown that
        # only the raised threshold allows passes, but is shown as accepted.
        is_loosened = settings.least_slowdown(record) < allowed and change <= allowed
        reason = f"this change sets {setting}" if is_loosened else None
        trade = SLOWDOWN, 100 * change
        yield Finding("speed", "worse", show_ratio(speed.ratio), trade, accepted_for=reason)
    elif speed.outcome == "faster":
        yield Finding("speed", "better", show_ratio(speed.ratio))
    elif speed.outcome == "inconclusive":
        bound = "no slowdown is ruled out"
        if speed.ruled_out < math.inf:
            bound = f"a slowdown of over {format_percent(speed.ruled_out)} is ruled out"
        yield _undecided_time(speed, f"too noisy to tell: {bound}", allowed)
    elif speed.ratio > GROSS:  # Within the threshold, but too large to go unmentioned.
        yield Finding("speed", "note", f"{show_ratio(speed.ratio)}, which {setting} allows")


def _error_findings(
    old: Record, new: Record, settings: Settings, causes: Mapping[str, Cause] | None
) -> list[Finding]:
    """Apply the rule of the settings. If the base's was stricter, show what that one would fail."""
    findings = list(error_findings(old, new, settings.error, causes))
    # The rule "any" fails every rise in error, so a base with "significant" was never stricter.
    if not settings.base or settings.base.error in (settings.error, "significant"):
        return findings
    if any(finding.fails for finding in findings):
        return findings
    reason = f'this change sets error = "{settings.error}"'
    strict = error_findings(old, new, settings.base.error, causes)
    return [replace(x, accepted_for=reason) for x in strict if x.fails] + findings


def _covers(entry: Entry, key: str, value: TradeValue) -> bool:
    """Say whether an `accept` entry allows this value. `max_ulp` bounds any figure in ULPs."""
    allowed = entry.get(key, entry.get("max_ulp") if key.endswith("_ulp") else None)
    if allowed is None:
        return False
    if key == "fingerprint":
        return value in allowed
    if key in ("gone", "not_compared", "accuracy"):
        return str(value).lower() == str(allowed).lower()
    return value <= allowed + ULP_TOLERANCE


def reason_to_accept(settings: Settings, record: Record, finding: Finding) -> str | None:
    """Give the reason of the first `accept` entry that covers the finding, if any does."""
    entries = settings.accepted(record, finding.result)
    covering = (x for x in entries if finding.trade and _covers(x, *finding.trade))
    return next((entry["reason"] for entry in covering), None)


def changed_fingerprint(old: str | None, new: str | None) -> Finding:
    text = f"its input or reference changed: fingerprint {old} → {new}"
    return Finding("fingerprint", "worse", text, ("fingerprint", new))


def verdict_on(
    pair: Pair,
    speed: Speed | None,
    settings: Settings,
    *,
    same_reference: bool = False,
    more: Sequence[Finding] = (),
    causes: Mapping[str, Cause] | None = None,
) -> Verdict:
    """Judge the change between two records, of which one may be missing.

    With `same_reference`, both were held to one reference, whatever their fingerprints. `more` are
    the caller's own findings, and `causes` says for each result whether further inputs showed its
    rise in error to be chance.
    """
    old, new = pair
    record = Verdict(old, new, ()).record
    findings = [*_status_findings(old, new), *more]
    if old and new and old.error and new.error:
        is_changed = old.fingerprint not in (None, new.fingerprint)
        if is_changed:
            findings.append(changed_fingerprint(old.fingerprint, new.fingerprint))
        findings += _promise_findings(old, new)
        # On other inputs a correctly rounded result has another max ULP, and is no worse for it. No
        # rounding errs by a whole ULP, so that shows a fault even where there is no count.
        is_inexact = new.error.misrounded or new.error.max_ulp >= 1
        if same_reference or not is_changed or is_inexact:
            findings += _error_findings(old, new, settings, causes)
    if old and new:
        findings += memory_findings(old, new, settings)
    throttles = sorted({cause for side in pair if side for cause in side.throttled_by})
    if speed and throttles:
        why = f"but the GPU was throttled by {listing(throttles)}"
        findings.append(_undecided_time(speed, why, settings.threshold_for(record)))
        speed = speed._replace(outcome="inconclusive")
    elif speed:
        findings += _speed_findings(speed, record, settings)
    return Verdict(old, new, findings, speed).accepted_by(settings)
