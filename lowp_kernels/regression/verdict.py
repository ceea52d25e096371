"""What changed between two records of a kernel, and whether that fails the gate."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowp_kernels.accuracy.error import ULP_TOLERANCE
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.records.record import Record
from lowp_kernels.regression.chance import Cause
from lowp_kernels.regression.error import error_findings, spread_of
from lowp_kernels.regression.finding import Finding, not_compared, show_ratio
from lowp_kernels.regression.settings import SLOWDOWN, Entry, Settings
from lowp_kernels.regression.speed import DOUBLED, GROSS, Speed
from lowp_kernels.support.names import listing
from lowp_kernels.support.status import BAD_USAGE, FAILED

OUTCOMES = (
    *("regressed", "not compared", "accepted", "improved", "inconclusive"),
    *("new", "unchanged", "skipped"),
)
"""The gravest first. A verdict has the first that fits."""


@dataclass(frozen=True)
class Verdict:
    old: Record | None
    new: Record | None
    findings: Sequence[Finding]
    speed: Speed | None = None

    @property
    def record(self) -> Record:
        """The one that names the case and the kernel."""
        known = [record for record in (self.new, self.old) if record]
        return next((record for record in known if record.accuracy), known[0])

    @property
    def outcome(self) -> str:
        effects = {finding.effect for finding in self.findings}
        measured = self.new is not None and self.new.is_measured
        holds = (
            any(finding.fails for finding in self.findings),
            any(finding.is_owed for finding in self.findings),
            any(finding.accepted_for for finding in self.findings),
            "better" in effects,
            "inconclusive" in effects,
            measured and (self.old is None or not self.old.is_measured),
            measured,
            True,
        )
        return OUTCOMES[holds.index(True)]


@dataclass
class Comparison:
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
        others = f", and {len(owed) - 1} more" if owed[1:] else ""
        first = f"{record.kernel} on {record.case.id} ({finding.text})"
        return [*self.problems, f"not compared: {first}{others}"]

    @property
    def is_whole(self) -> bool:
        """Whether everything that was owed a verdict has one."""
        return not self.gaps

    @property
    def status(self) -> int:
        """The exit status of a command that ends with this comparison."""
        if not self.is_whole:
            return BAD_USAGE
        return FAILED if self.having("regressed") else 0

    def note_unknown_errors(self) -> None:
        pairs = [(v.old, v.new) for v in self.verdicts if v.old and v.new]
        both = [(old, new) for old, new in pairs if old.is_measured and new.is_measured]
        if count := sum(not (old.error and new.error) for old, new in both):
            self.notes.append(
                f"The error is unknown for {count} of {len(both)}, where a run holds times alone."
            )

    def having(self, *outcomes: str) -> list[Verdict]:
        return [v for outcome in outcomes for v in self.verdicts if v.outcome == outcome]


Pair = tuple[Record | None, Record | None]


def pair_up(old: Sequence[Record], new: Sequence[Record]) -> list[Pair]:
    """By case, backend and accuracy class. What is left of a backend's records pairs in order."""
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


def _why(record: Record) -> str:
    return ": ".join(filter(None, (record.status, record.reason)))


def _status_findings(old: Record | None, new: Record | None) -> Iterator[Finding]:
    if new and new.failed:
        again = "still fails: " if old and old.failed else ""
        yield Finding("status", "worse", f"{again}{new.problem}")
    elif old and old.error and new and new.samples and not new.error:
        yield Finding("status", "worse", "its error is no longer measured", ("gone", True))
    elif old and (old.is_measured or old.failed) and not (new and new.is_measured):
        yield Finding("status", "worse", _why(new) if new else "gone", ("gone", True))
    elif old and old.status in ("unavailable", "timeout") and new and new.is_measured:
        yield not_compared(f"the base gave no result: {_why(old)}", is_the_bases_fault=True)
    elif old and old.failed:
        yield Finding("status", "better", f"no longer fails ({old.problem})")
    if new and new.review:
        yield from (Finding("status", "note", text) for text in new.review.notes)
    if new and new.least and new.error:
        ulp, count = spread_of(new, "max_ulp"), spread_of(new, "misrounded")
        spread = f"max ULP {ulp[0]:.4g} to {ulp[1]:.4g}, misrounded {count[0]:,} to {count[1]:,}"
        yield Finding("status", "note", f"its bits vary from run to run: {spread}")


def _promise_findings(old: Record, new: Record) -> Iterator[Finding]:
    if old.accuracy in ACCURACIES and new.accuracy in ACCURACIES and old.accuracy != new.accuracy:
        text = f"accuracy class {old.accuracy} → {new.accuracy}"
        if ACCURACIES.index(new.accuracy) > ACCURACIES.index(old.accuracy):
            yield Finding("promise", "worse", text, ("accuracy", new.accuracy))
        else:
            yield Finding("promise", "better", text)


def _open_time(speed: Speed, why: str, threshold: float) -> Finding:
    text = f"time {speed.ratio - 1:+.0%}, {why}"
    if speed.ratio >= max(DOUBLED, 1 + threshold):
        advice = f"{text}, and too much to pass: measure it again"
        return Finding("speed", "not compared", advice, (SLOWDOWN, 100 * (speed.ratio - 1)))
    return Finding("speed", "inconclusive", text)


def _speed_findings(speed: Speed, record: Record, settings: Settings) -> Iterator[Finding]:
    change, allowed = speed.ratio - 1, settings.own_slowdown(record)
    setting = f"{SLOWDOWN} = {100 * allowed:g}"
    if speed.outcome == "slower":
        is_loosened = settings.least_slowdown(record) < allowed >= change
        reason = f"this change sets {setting}" if is_loosened else None
        trade = SLOWDOWN, 100 * change
        yield Finding("speed", "worse", show_ratio(speed.ratio), trade, accepted_for=reason)
    elif speed.outcome == "faster":
        yield Finding("speed", "better", show_ratio(speed.ratio))
    elif speed.outcome == "inconclusive":
        bound = "no slowdown is ruled out"
        if speed.ruled_out < math.inf:
            bound = f"a slowdown of over {speed.ruled_out:.0%} is ruled out"
        yield _open_time(speed, f"too noisy to tell: {bound}", allowed)
    elif speed.ratio > GROSS:
        yield Finding("speed", "note", f"{show_ratio(speed.ratio)}, which {setting} allows")


def _error_findings(
    old: Record, new: Record, settings: Settings, causes: Mapping[str, Cause] | None
) -> list[Finding]:
    """Apply the rule of the settings. If the base's was stricter, show what that one would fail."""
    findings = list(error_findings(old, new, settings.error, causes))
    if not settings.base or settings.base.error in (settings.error, "significant"):
        return findings
    if any(finding.fails for finding in findings):
        return findings
    reason = f'this change sets error = "{settings.error}"'
    strict = error_findings(old, new, settings.base.error, causes)
    return [replace(x, accepted_for=reason) for x in strict if x.fails] + findings


def _covers(entry: Entry, key: str, value: Any) -> bool:
    # No figure in ULPs is above the plain maximum.
    allowed = entry.get(key, entry.get("max_ulp") if key.endswith("_ulp") else None)
    if allowed is None:
        return False
    if key == "fingerprint":
        return value in allowed
    if key in ("gone", "not_compared", "accuracy"):
        return str(value).lower() == str(allowed).lower()
    return value <= allowed + ULP_TOLERANCE


def reason_to_accept(settings: Settings, record: Record, finding: Finding) -> str | None:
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
    the caller's own findings, and `causes` says by result what more inputs showed of a rise.
    """
    (old, new), record = pair, Verdict(*pair, ()).record
    findings = [*_status_findings(old, new), *more]
    if old and new and old.error and new.error:
        changed = old.fingerprint not in (None, new.fingerprint)
        if changed:
            findings.append(changed_fingerprint(old.fingerprint, new.fingerprint))
        findings += _promise_findings(old, new)
        # On other inputs a correctly rounded result has another max ULP, and is no worse for it.
        if same_reference or not changed or new.error.misrounded or new.error.max_ulp >= 1:
            findings += _error_findings(old, new, settings, causes)
    if speed and (throttles := sorted({x for one in pair if one for x in one.throttled_by})):
        why = f"but the GPU was throttled by {listing(throttles)}"
        findings.append(_open_time(speed, why, settings.own_slowdown(record)))
        speed = speed._replace(outcome="inconclusive")
    elif speed:
        findings += _speed_findings(speed, record, settings)
    return Verdict(old, new, [with_reason(settings, record, x) for x in findings], speed)


def with_reason(settings: Settings, record: Record, finding: Finding) -> Finding:
    """Mark the finding as accepted, if an `accept` entry covers it."""
    is_held_against = finding.fails or finding.is_owed
    reason = reason_to_accept(settings, record, finding) if is_held_against else None
    return replace(finding, accepted_for=reason) if reason else finding


def trades(verdict: Verdict) -> Mapping[str, dict[str, Any]]:
    """What an `accept` entry must hold for this verdict to pass, by result."""
    needed: dict[str, dict[str, Any]] = {}
    for finding in verdict.findings:
        if (finding.fails or finding.is_owed) and finding.trade:
            needed.setdefault(finding.result, {}).update([finding.trade])
    return needed
