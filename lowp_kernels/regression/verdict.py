"""What changed between two records of a kernel, and whether that fails the gate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowp_kernels.accuracy.error import ULP_TOLERANCE
from lowp_kernels.plugin._backend import ACCURACIES
from lowp_kernels.records.record import Record
from lowp_kernels.regression.error import error_findings, spread_of
from lowp_kernels.regression.finding import Finding, show_ratio
from lowp_kernels.regression.settings import SLOWDOWN, Entry, Settings
from lowp_kernels.regression.speed import Speed
from lowp_kernels.support.names import listing

OUTCOMES = ("regressed", "accepted", "improved", "inconclusive", "new", "unchanged", "skipped")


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
            "worse" in effects,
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


def _status_findings(old: Record | None, new: Record | None) -> Iterator[Finding]:
    if new and new.failed:
        again = "still fails: " if old and old.failed else ""
        yield Finding("status", "worse", f"{again}{new.problem}")
    elif old and old.error and new and new.samples and not new.error:
        yield Finding("status", "worse", "its error is no longer measured", ("gone", True))
    elif old and (old.is_measured or old.failed) and not (new and new.is_measured):
        text = "gone" if new is None else ": ".join(filter(None, (new.status, new.reason)))
        yield Finding("status", "worse", text, ("gone", True))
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


def _speed_findings(speed: Speed) -> Iterator[Finding]:
    percent = 100 * (speed.ratio - 1)
    if speed.outcome == "slower":
        yield Finding("speed", "worse", show_ratio(speed.ratio), (SLOWDOWN, percent))
    elif speed.outcome == "faster":
        yield Finding("speed", "better", show_ratio(speed.ratio))
    elif speed.outcome == "inconclusive":
        yield Finding("speed", "inconclusive", f"time {percent:+.0f}%, too noisy to tell")


def _covers(entry: Entry, key: str, value: Any) -> bool:
    # No figure in ULPs is above the plain maximum.
    allowed = entry.get(key, entry.get("max_ulp") if key.endswith("_ulp") else None)
    if allowed is None:
        return False
    if key == "fingerprint":
        return value in allowed
    if key in ("gone", "accuracy"):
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
) -> Verdict:
    """With `same_reference`, both were held to one reference, whatever their fingerprints."""
    old, new = pair
    findings = [*_status_findings(old, new), *more]
    if old and new and old.error and new.error:
        changed = old.fingerprint not in (None, new.fingerprint)
        if changed:
            findings.append(changed_fingerprint(old.fingerprint, new.fingerprint))
        findings += _promise_findings(old, new)
        # On other inputs a correctly rounded result has another max ULP, and is no worse for it.
        if same_reference or not changed or new.error.misrounded or new.error.max_ulp >= 1:
            findings += error_findings(old, new, settings.error)
    if speed and (causes := sorted({x for one in pair if one for x in one.throttled_by})):
        text = (
            f"time {100 * (speed.ratio - 1):+.0f}%, but the GPU was throttled by {listing(causes)}"
        )
        findings.append(Finding("speed", "inconclusive", text))
        speed = speed._replace(outcome="inconclusive")
    elif speed:
        findings += _speed_findings(speed)
    record = Verdict(old, new, ()).record
    settled = [replace(f, accepted_for=reason_to_accept(settings, record, f)) for f in findings]
    return Verdict(old, new, settled, speed)


def trades(verdict: Verdict) -> Mapping[str, dict[str, Any]]:
    """What an `accept` entry must hold for this verdict to pass, by result."""
    needed: dict[str, dict[str, Any]] = {}
    for finding in verdict.findings:
        if finding.fails and finding.trade:
            needed.setdefault(finding.result, {}).update([finding.trade])
    return needed
