"""The outcome of one kernel on one case, and the JSON form of a run."""

import json
import math
import statistics
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from lowp_kernels.measure.case import Case
from lowp_kernels.measure.yardstick import is_kept
from lowp_kernels.ops.error import UlpError

FORMAT_VERSION = 1
FAILURES = ("error", "crash", "timeout", "invalid")
_FIGURES = ("max_ulp", "scaled_ulp", "misrounded", "special_mismatches", "worst_index")


@dataclass
class Record:
    case: Case
    backend: str
    accuracy: str | None = None
    promise: Mapping[str, float | bool] | None = None
    status: str = "ok"
    reason: str | None = None
    samples: list[float] = field(default_factory=list)
    error: UlpError | None = None
    fingerprint: str | None = None
    copy_bandwidth: float | None = None

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Order statistics that hold the true median with a probability of 95% or more."""
        if not self.samples:
            return None
        ordered, count, skipped = sorted(self.samples), len(self.samples), 0
        while sum(math.comb(count, i) for i in range(skipped + 2)) <= 0.025 * 2**count:
            skipped += 1
        return ordered[skipped], ordered[-1 - skipped]

    @property
    def bandwidth_share(self) -> float | None:
        if not self.seconds or not self.copy_bandwidth:
            return None
        return (self.case.input_bytes + self.case.output_bytes) / self.seconds / self.copy_bandwidth

    @property
    def promise_kept(self) -> bool | None:
        return is_kept(self.promise, self.error) if self.error else None

    @property
    def failed(self) -> bool:
        return self.status in FAILURES or self.promise_kept is False

    def as_json(self) -> dict[str, Any]:
        return {
            "case": self.case.id,
            **asdict(self.case),
            "threads": self.case.thread_count,
            "backend": self.backend,
            "accuracy": self.accuracy,
            "promise": self.promise,
            "promise_kept": self.promise_kept,
            "status": self.status,
            "reason": self.reason,
            "seconds": self.seconds,
            "samples": self.samples or None,
            "copy_bandwidth": self.copy_bandwidth,
            **_figures_as_json(self.error),
            "fingerprint": self.fingerprint,
        }


def _figures_as_json(error: UlpError | None) -> dict[str, Any]:
    values = {name: getattr(error, name, None) for name in _FIGURES}
    return {name: "inf" if value == math.inf else value for name, value in values.items()}


@dataclass
class Run:
    machine: Mapping[str, Any]
    backends: Mapping[str, str]
    """The description of each backend that loaded."""
    started: str
    records: list[Record] = field(default_factory=list)
    complete: bool = False

    def to_json(self) -> str:
        """Strict JSON, with a record on each line so that files diff well."""
        head = {
            "format": FORMAT_VERSION,
            "machine": self.machine,
            "backends": self.backends,
            "started": self.started,
            "complete": self.complete,
        }
        lines = [json.dumps(r.as_json(), allow_nan=False) for r in self.records]
        return json.dumps(head)[:-1] + ', "records": [\n' + ",\n".join(lines) + "\n]}\n"
