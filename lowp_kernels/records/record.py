"""The schema of what is stored: a record is one kernel on one case, and a run has many."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from statistics import median
from typing import Annotated, Any, Literal

import msgspec

from lowp_kernels.accuracy.figures import ErrorFigures, broken_bounds, combined
from lowp_kernels.accuracy.review import Review
from lowp_kernels.cases.label import Label
from lowp_kernels.support.names import format_apart

FAILURES = ("error", "crash", "timeout", "invalid")
Status = Literal["ok", "unsupported", "unavailable", "error", "crash", "timeout", "invalid"]
SAMPLES = 12
"""How many timings a record of `lowp compare` holds."""
INFINITE_ULP = 1e30
"""Stands for an infinite error in asv's results, as an infinity makes `asv publish` hang."""
PEAK_NOISE = 32 << 10
"""A change of peak memory by this many bytes or fewer means nothing. A call's Python objects take a
few KiB, and Python's stack grows by 16 KiB at a time."""
Promise = Mapping[Literal["exact", "max_ulp", "scaled_ulp"], bool | float]
Detail = dict[str, Any]
"""A worst element and a distribution of errors, as JSON. report/detail.py reads it."""
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


@dataclass(slots=True, kw_only=True)
class Figures:
    """The error of one result, or of all together, over several calls."""

    error: ErrorFigures | None = None
    """The worst of each figure, over the outputs that were measured."""
    least: ErrorFigures | None = None
    """The lowest of each figure, if the kernel's bits vary from call to call."""


@dataclass(frozen=True, slots=True)
class CheckOutcome:
    """The verdict of the check's rule on a kernel's worst call."""

    status: Literal["passed", "failed", "unjudged"]
    reason: str = ""


@dataclass(slots=True)
class GpuState:
    """The state of the host and of the GPU while a kernel was timed there."""

    host_seconds: float
    """The time until a call returns, which includes any wait for the device."""
    megahertz: int | None = None
    throttled_by: list[str] = field(default_factory=list)

    @classmethod
    def of_all(cls, states: Sequence["GpuState"]) -> "GpuState":
        """Sum up several samples: the median time, the lowest clock, and every cause."""
        clock = min((x.megahertz for x in states if x.megahertz), default=None)
        causes = sorted({cause for x in states for cause in x.throttled_by})
        return cls(float(f"{median(x.host_seconds for x in states):.4g}"), clock, causes)


@dataclass(slots=True)
class Record(Figures):
    """The times and the error of one kernel on one case. `error` covers all the op's results."""

    case: Label
    backend: str
    accuracy: str | None = None
    promise: Promise | None = None
    is_default: bool = True
    """Whether it is the kernel that the backend runs when no accuracy is asked for."""
    threads: int | None = None
    traffic: int | None = None
    """Bytes read and written by a call."""
    flops: _Count | None = None
    """Floating-point operations in a call, if the op gives their count."""
    status: Status = "ok"
    reason: str | None = None
    samples: list[_Seconds] = field(default_factory=list)
    control: tuple[_Seconds, _Seconds] | None = None
    """The quartiles of a fixed loop's time, taken between the samples: the machine's speed."""
    peak_bytes: _Count | None = None
    """The most memory that one call held beyond its operands, on the kernel's device."""
    least_peak_bytes: _Count | None = None
    """How low that may be on another run, if several threads held it or it was seen to vary."""
    results: Mapping[str, Figures] | None = None
    """The figures of each result, if the op has several."""
    detail: Detail | None = None
    """The worst element, and how the error of its result is distributed."""
    review: Review | None = None
    """What the outputs show only as a whole: a quantizer's noise, or a stochastic bias."""
    check: CheckOutcome | None = None
    """Only for a kernel that promised nothing, where a command has judged it. For a pytest test,
    it is the failure of a test whose kernel could still be measured."""
    fingerprint: str | None = None
    copy_bandwidth: float | None = None
    """Bytes per second of a plain copy with the same traffic."""
    gpu: str | None = None
    """The names of the GPU and its driver, if the kernel ran on one."""
    gpu_state: GpuState | None = None
    reference: str | None = None
    """What the reference computes in, where it is a user's and so not exact."""
    sweep: Mapping[str, Any] | None = None
    """In the record of a sweep: the worst input, and the error by binade or angle."""
    quartiles: tuple[float, float] | None = None
    """The quartiles of the times, where another tool kept those and not the samples."""
    test: str | None = None
    """The id of the pytest test that made it."""

    @property
    def kernel(self) -> str:
        """The kernel's name, as asv's parameter has it: `cpp`, or `cpp:fast`."""
        return self.backend if self.is_default else f"{self.backend}:{self.accuracy}"

    def clear(self, status: Status, reason: str | None) -> None:
        """Drop what was measured, and take this status."""
        self.status, self.reason, self.samples = status, reason, []
        self.error = self.least = self.results = self.check = None
        self.peak_bytes = self.least_peak_bytes = None
        self.detail = self.sweep = self.control = self.review = self.gpu_state = None

    def with_results(self, results: Mapping[str, Figures]) -> "Record":
        """Copy the record with these figures for each result, and their combination as `error`."""
        return replace(
            self,
            error=combined([x.error for x in results.values() if x.error]),
            results=results if len(results) > 1 else None,
        )

    @property
    def seconds(self) -> float | None:
        return median(self.samples) if self.samples else None

    @property
    def throttled_by(self) -> list[str]:
        """Why the GPU was throttled. With any cause, the time is inconclusive."""
        return self.gpu_state.throttled_by if self.gpu_state else []

    @property
    def is_measured(self) -> bool:
        """Whether it has an error or a time. Another tool's benchmark has only a time."""
        return bool(self.error or self.samples)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Two samples around the true median, with 95% confidence if there are six or more."""
        if len(self.samples) < 2:
            return None
        ordered, count, skipped = sorted(self.samples), len(self.samples), 0
        # Skip one more at each end while the binomial chance of a miss there is at most 1 in 40.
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
        return not broken_bounds(self.error, self.promise)

    @property
    def failed(self) -> bool:
        return (
            self.status in FAILURES
            or self.promise_kept is False
            or bool(self.review and self.review.fault)
            or self.has_failed_test
        )

    @property
    def has_failed_test(self) -> bool:
        return bool(self.test and self.check and self.check.status == "failed")

    @property
    def problem(self) -> str | None:
        """What makes it fail."""
        if not self.failed:
            return None
        if self.review and self.review.fault:
            return self.review.fault
        if self.check and self.has_failed_test:
            return self.check.reason
        if self.error is None or self.promise is None:
            return ": ".join(filter(None, (self.status, self.reason)))
        if "exact" in self.promise:
            return f"broken promise: exact, but {self.error.misrounded:,} misrounded"
        bounds = (
            f"{name} ≤ {bound:g}, measured {format_apart(getattr(self.error, name), bound)[0]}"
            for name, bound in self.promise.items()
        )
        return f"broken promise: {'; '.join(bounds)}"


def nothing_measured(records: Iterable[Record]) -> str:
    """Word the message for a run in which no kernel ran."""
    ordered = sorted(records, key=lambda record: record.status != "unsupported")
    reasons = (record.reason for record in ordered if record.reason)
    return f"nothing was measured: {next(reasons, 'no backend has these cases')}"


@dataclass(frozen=True)
class Commit:
    hash: str
    date: int
    """The author's, in seconds since 1970."""
    subject: str
    is_working_tree: bool = False

    @property
    def name(self) -> str:
        return "the working tree" if self.is_working_tree else self.hash[:8]

    def __str__(self) -> str:
        return self.name if self.is_working_tree else f"{self.name} ({self.subject})"


def now() -> str:
    """Give the time as `Run.started` has it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass
class Run:
    """The records of one command on one machine, as a results file holds them."""

    machine: Mapping[str, Any] = field(default_factory=dict)
    backends: Mapping[str, Any] = field(default_factory=dict)
    """The description of each backend that loaded."""
    started: str = ""
    records: list[Record] = field(default_factory=list)
    complete: bool = False
    problems: list[str] = field(default_factory=list)
    """The reason for each case that could not be measured."""
    baseline: str | None = None
    """The kernel that speed-ups are over, if the user named one."""
    release: str | None = None
    """A package and its version, if `lowp releases` measured it."""
    commit: Mapping[str, Any] | None = None
    """Its hash, date and subject, if a commit was measured."""
