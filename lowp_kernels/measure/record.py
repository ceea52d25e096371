"""The outcome of one kernel on one case, and a run of them."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lowp_kernels.measure.label import Label
from lowp_kernels.ops.error import ULP_TOLERANCE, UlpError

FAILURES = ("error", "crash", "timeout", "invalid")
Status = Literal["ok", "unsupported", "unavailable", "error", "crash", "timeout", "invalid"]
FIGURES = ("max_ulp", "scaled_ulp", "misrounded", "special_mismatches")
_FAR, _MANY = 16, 32


@dataclass(slots=True)
class Record:
    case: Label
    backend: str
    accuracy: str | None = None
    promise: Mapping[str, float | bool] | None = None
    is_default: bool = True
    """Whether it is the kernel that the backend runs when no accuracy is asked for."""
    threads: int | None = None
    traffic: int | None = None
    """Bytes read and written by a call."""
    status: str = "ok"
    reason: str | None = None
    samples: list[float] = field(default_factory=list)
    control: tuple[float, float] | None = None
    """The quartiles of a fixed loop's time in the same turns: how fast the machine was."""
    error: UlpError | None = None
    """The worst of each figure, over the outputs that were checked."""
    least: UlpError | None = None
    """The other end of the spread, if the kernel's bits vary from call to call."""
    detail: Mapping[str, Any] | None = None
    fingerprint: str | None = None
    copy_bandwidth: float | None = None
    gpu: str | None = None
    """Its name and its driver's, if the kernel ran on one."""
    reference: str | None = None
    """What the reference computes in, where it is a user's and so not exact."""
    sweep: Mapping[str, Any] | None = None
    """If it is a sweep's: the worst input, and the error by binade or angle."""
    quartiles: tuple[float, float] | None = None
    """Of its times, where another tool kept those and not the samples."""
    test: str | None = None
    """The id of the pytest test that made it."""

    @property
    def kernel(self) -> str:
        """As asv's parameter has it: `cpp`, or `cpp:fast`."""
        return self.backend if self.is_default else f"{self.backend}:{self.accuracy}"

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None

    @property
    def is_measured(self) -> bool:
        """Another tool's benchmark has a time, and no error."""
        return bool(self.error or self.samples)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Order statistics that hold the true median with a probability of 95% or more."""
        if len(self.samples) < 2:
            return None
        ordered, count, skipped = sorted(self.samples), len(self.samples), 0
        while 40 * sum(math.comb(count, i) for i in range(skipped + 2)) <= 2**count:
            skipped += 1
        return ordered[skipped], ordered[-1 - skipped]

    @property
    def bandwidth_share(self) -> float | None:
        if not self.seconds or not self.copy_bandwidth or self.traffic is None:
            return None
        return self.traffic / self.seconds / self.copy_bandwidth

    @property
    def promise_kept(self) -> bool | None:
        if self.promise is None or self.error is None:
            return None
        if "exact" in self.promise:
            return self.error.misrounded == 0
        bounds = self.promise.items()
        return not any(getattr(self.error, name) > bound + ULP_TOLERANCE for name, bound in bounds)

    @property
    def failed(self) -> bool:
        return self.status in FAILURES or self.promise_kept is False

    @property
    def problem(self) -> str | None:
        """What makes it fail."""
        if not self.failed:
            return None
        if self.error is None or self.promise is None:
            return ": ".join(filter(None, (self.status, self.reason)))
        if "exact" in self.promise:
            return f"broken promise: exact, but {self.error.misrounded:,} misrounded"
        bounds = (
            f"{name} ≤ {bound:g}, measured {getattr(self.error, name):.7g}"
            for name, bound in self.promise.items()
        )
        return f"broken promise: {'; '.join(bounds)}"


def nothing_measured(records: Iterable[Record]) -> str:
    """The message for a run in which no kernel ran."""
    ordered = sorted(records, key=lambda record: record.status != "unsupported")
    reasons = (record.reason for record in ordered if record.reason)
    return f"nothing was measured: {next(reasons, 'no backend has these cases')}"


def _combine(choose: Callable[..., Any], errors: Iterable[UlpError]) -> UlpError:
    listed = list(errors)
    figures = {name: choose(getattr(error, name) for error in listed) for name in FIGURES}
    index = choose(listed, key=lambda error: error.max_ulp).worst_index
    return UlpError(**figures, worst_index=index)


class Tally:
    """Keeps a record's error figures up to date with the umpire's judgements."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._seen: dict[int, dict[str, UlpError]] = {}
        self._worst, self._count = (False, -1.0), 0

    def add(self, variant: int, judgement: Mapping[str, Any]) -> None:
        record = self._record
        error = UlpError(*(judgement["error"][name] for name in (*FIGURES, "worst_index")))
        self._seen.setdefault(variant, {})[judgement["bits"]] = error
        self._count = math.prod((judgement["detail"] or {}).get("shape", ()))
        if (error.misrounded > 0, error.max_ulp) > self._worst:
            self._worst, record.detail = (error.misrounded > 0, error.max_ulp), judgement["detail"]
        record.error = _combine(max, [record.error or error, error])
        if any(len(outputs) > 1 for outputs in self._seen.values()):
            bests = (_combine(min, outputs.values()) for outputs in self._seen.values())
            record.least = _combine(max, bests)

    def deceit(self) -> str | None:
        """Why the outputs cannot be those of one honest computation.

        Only plain data can tell: on the other kinds a poor kernel stalls, or overflows by chance.
        """
        if self._record.case.input != "normal":
            return None
        first, second = (self._seen.get(variant, {}) for variant in (0, 1))
        for bits in first.keys() & second.keys():
            good, bad = sorted(errors[bits].max_ulp for errors in (first, second))
            if bad > _FAR * max(good, 0.5) and (good <= 0.5 or self._count >= _MANY):
                return "remembers an earlier answer: it gave one input the result of the other"
        for outputs in filter(None, (first, second)):
            ordered = sorted(outputs.values(), key=lambda error: error.scaled_ulp)
            best, worst = ordered[0], ordered[-1]
            # The order of a sum moves a few results a long way, but not the worst of many.
            is_telling = self._count >= _MANY or (best.scaled_ulp <= 0.5 and worst.max_ulp >= 64)
            if is_telling and worst.scaled_ulp > _FAR * max(best.scaled_ulp, 0.5):
                figures = f"{best.scaled_ulp:.3g} and {worst.scaled_ulp:.3g} scaled ULP"
                return f"is right only on some calls: the same input gave {figures}"
        return None


@dataclass
class Run:
    machine: Mapping[str, Any]
    backends: Mapping[str, str]
    """The description of each backend that loaded."""
    started: str
    records: list[Record] = field(default_factory=list)
    complete: bool = False
    release: str | None = None
    """A package and its version, if `lowp releases` measured it."""
    commit: Mapping[str, Any] | None = None
    """Its hash, date and subject, if a commit was measured."""
