"""The gate's unit of work: one kernel on one case, in the old commit (base) and the new (head).

A *runner* drives one commit's kernel in a worker process, and fills in its record. A *round* times
each kernel once, and a *pass* is all the rounds in one pair of processes. The *threshold* is the
least slowdown that fails. A *retest* is a further pass, for a time that is not yet *settled*, or
decided either way, and the *budget* is the time after which most retests stop.
"""

from dataclasses import dataclass, field

from lowp_kernels.cases.label import Label
from lowp_kernels.measure.peak_memory import PEAKS_FOR_A_RANGE
from lowp_kernels.measure.runner import KernelRunner
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import Record
from lowp_kernels.regression import speed
from lowp_kernels.regression.chance import Cause
from lowp_kernels.regression.error import error_findings
from lowp_kernels.regression.finding import Finding, not_compared
from lowp_kernels.regression.memory import has_grown, peak_varies
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Verdict, verdict_on

_PROCESSES = 2
"""In how many processes a change of error is measured, as bits may be steady only within one."""
_PROCESSES_IF_VARYING = 8
"""How many processes measure a changed error if the kernel's bits vary. It is a rough choice."""
_PASSES_IF_FAILED = 7
"""Enough to show a clear slowdown. A test's retest must start pytest and import its libraries, so
one that fails anyway gets no more."""
_NOT_REACHED = not_compared("the run ended before it was measured")


@dataclass(eq=False)
class KernelPair:
    """A runner in each commit that has the kernel, and what they have shown so far."""

    case: Label
    old: KernelRunner | None
    new: KernelRunner | None
    is_timed: bool
    has_more_inputs: bool = True
    """Whether a rise in error can be tried on other inputs, which takes a reference."""
    has_one_truth: bool = True
    """Whether both kernels get the same input. A test that has changed gives each its own."""
    obstacle: Finding | None = _NOT_REACHED
    """Why it has not been compared. Only measuring it clears this, so it cannot pass by default."""
    fails_every_time: bool = False
    """Whether the base's failure was seen again in a new process."""
    passes: list[Array] = field(default_factory=list)
    """For each pair of processes, the logarithm of each round's new time over its old."""
    timing: speed.Speed | None = None
    is_settled: bool = False
    """Whether the time needs no more passes."""
    processes: int = 1
    """In how many processes its error and its memory have been measured."""
    findings_on_old_inputs: list[Finding] = field(default_factory=list)
    """What was found on the old commit's inputs, if the new one has others."""
    causes: dict[str, Cause] = field(default_factory=dict)
    """What more inputs showed of a rise in error, by result."""

    @property
    def records(self) -> tuple[Record | None, Record | None]:
        return self.old.record if self.old else None, self.new.record if self.new else None

    @property
    def both(self) -> list[KernelRunner]:
        """The two runners if both are still running, and otherwise none."""
        return [self.old, self.new] if self.old and self.new and self.old.ok and self.new.ok else []

    @property
    def has_kernel(self) -> bool:
        """Whether one of the commits has a kernel for the case, or may have one."""
        return any(record and record.status != "unsupported" for record in self.records)

    @property
    def only_the_base_failed(self) -> bool:
        """Whether the base's kernel raised, crashed or was invalid, and the head's runs."""
        has_failed = self.old and self.old.record.status in ("error", "crash", "invalid")
        return bool(has_failed and self.new and self.new.ok)

    @property
    def _needs_more_peaks(self) -> bool:
        """Whether all of one side's peaks of memory are above the other's, in too few runs yet."""
        old, new = ([peak.most for peak in runner.peaks] for runner in self.both)
        is_varying = any(peak_varies(runner.record) for runner in self.both)
        if not (old and new) or self.processes >= (PEAKS_FOR_A_RANGE if is_varying else _PROCESSES):
            return False
        return has_grown(max(old), min(new), 0) or has_grown(max(new), min(old), 0)

    @property
    def needs_more_processes(self) -> bool:
        """Whether error or memory has changed, and must be measured again in new processes."""
        if self._needs_more_peaks:
            return True
        old, new = (runner.record for runner in self.both)
        # A record has `least`, its best error, only if its bits vary. Rule "any" sees every change.
        enough = _PROCESSES_IF_VARYING if old.least or new.least else _PROCESSES
        return self.processes < enough and any(error_findings(old, new, "any"))

    def slowdown(self, settings: Settings) -> float:
        """Estimate the slowdown, as a multiple of its threshold. A settled time gives zero."""
        if self.is_settled or not (self.timing and self.both):
            return 0.0
        return (self.timing.ratio - 1) / settings.least_slowdown(self.both[1].record)

    def may_be_large(self, settings: Settings) -> bool:
        """Say whether the slowdown may be so large that it is retested even past the budget."""
        # `GROSS` is a ratio of times that must not go unnoticed. Estimates are noisy, so one that
        # is halfway there on a log scale counts as large.
        is_large = self.timing is not None and self.timing.ratio**2 > speed.GROSS
        return is_large and self.slowdown(settings) > 1

    def add_pass(self, changes: Array, settings: Settings, kernels: int) -> None:
        """Add a pass's log time ratios and judge them. `kernels` share the risk of false alarm."""
        self.timing, self.is_settled = None, True
        if self.both and self.is_timed:
            self.passes.append(changes)
            least = settings.least_slowdown(self.both[1].record)
            self.timing, self.is_settled = speed.from_turns(self.passes, least, kernels)
            self.is_settled |= len(self.passes) >= _PASSES_IF_FAILED and self._test_fails(settings)

    def _test_fails(self, settings: Settings) -> bool:
        """Say whether this is a pytest test that fails the gate, whatever its time and its luck."""
        if not self.both[1].record.test:
            return False
        findings = verdict_on(self.records, None, settings, same_reference=True).findings
        return any(x.fails and (x.topic != "error" or settings.error == "any") for x in findings)

    def _doubt_about_the_base(self) -> Finding | None:
        """Find a failure of the base that may be an accident, and must not pass for a bug fixed."""
        old, new = self.records
        if not (self.old and old) or (new and new.failed):
            return None
        if self.only_the_base_failed and not self.fails_every_time:
            why = f"the base failed, but not every time: {old.problem}"
        elif old.status == "unavailable" and not self.old.backend.is_declined:
            why = f"the base's backend is unavailable: {old.reason}"
        else:
            return None
        return not_compared(why, is_the_bases_fault=True)

    def conclude(self, settings: Settings) -> Verdict:
        """Give the verdict on all that the pair has shown."""
        if obstacle := self.obstacle or self._doubt_about_the_base():
            return Verdict(*self.records, [obstacle]).accepted_by(settings)
        timing = self.timing if self.both else None
        more, is_same = self.findings_on_old_inputs, self.has_one_truth
        return verdict_on(
            self.records, timing, settings, same_reference=is_same, more=more, causes=self.causes
        )
