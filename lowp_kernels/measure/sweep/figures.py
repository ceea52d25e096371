"""What part of a sweep found. Parts add up to the same whole in any order."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from lowp_kernels.accuracy.error import UlpError, WorstElement, combined
from lowp_kernels.records.lowp_format import strict
from lowp_kernels.records.record import Status

BINS = 4096
"""A binade's number is the sign and exponent of float64, and an angle's its degrees plus 180."""
NO_ANGLE = 2047


@dataclass
class KernelFindings:
    status: Status = "ok"
    reason: str | None = None
    tasks: set[int] = field(default_factory=set)
    errors: dict[str, UlpError] = field(default_factory=dict)
    """By result."""
    worst: WorstElement | None = None
    worst_inputs: list[str] = field(default_factory=list)
    bins: dict[int, tuple[int, float, int]] = field(default_factory=dict)
    """How many inputs each has had, their max ULP, and how many are misrounded."""

    def add(self, other: "KernelFindings") -> None:
        if self.status == "ok":
            self.status, self.reason = other.status, other.reason
        self.tasks |= other.tasks
        for name, error in other.errors.items():
            whole = combined([self.errors[name], error]) if name in self.errors else error
            self.errors[name] = replace(whole, worst_index=None)
        if other.worst and (self.worst is None or other.worst.rank > self.worst.rank):
            self.worst, self.worst_inputs = other.worst, other.worst_inputs
        for number, (count, ulp, wrong) in other.bins.items():
            own = self.bins.get(number, (0, 0.0, 0))
            self.bins[number] = own[0] + count, max(own[1], ulp), own[2] + wrong

    def rows(self, by_angle: bool) -> list[list[Any]]:
        """The bins as a results file has them, in the order of their inputs."""
        starts = {n: n - 180 if by_angle and n != NO_ANGLE else _start(n) for n in self.bins}
        order = sorted(starts, key=lambda n: (starts[n], -n))
        return [
            [strict(starts[n]), count, strict(round(ulp, 6)), wrong]
            for n in order
            for count, ulp, wrong in [self.bins[n]]
        ]


def _start(number: int) -> float:
    """The end of a binade that is nearer to zero."""
    negative, exponent = divmod(number, 2048)
    size = {0: 0.0, 2047: math.inf}.get(exponent, 2.0 ** (exponent % 2047 - 1023))
    return -size if negative else size


@dataclass
class Findings:
    """Of some of a sweep's tasks."""

    kernels: dict[int, KernelFindings] = field(default_factory=dict)
    fingerprints: dict[int, int] = field(default_factory=dict)
    """By task."""

    def add(self, other: "Findings") -> None:
        for number, figures in other.kernels.items():
            self.kernels.setdefault(number, KernelFindings()).add(figures)
        self.fingerprints |= other.fingerprints
