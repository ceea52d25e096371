"""What part of a sweep found. Parts add up to the same whole in any order."""

import math
from dataclasses import dataclass, field
from typing import Any

from lowp_kernels.measure.record import Status

BINS = 4096
"""A binade's number is the sign and exponent of float64, and an angle's its degrees plus 180."""
NO_ANGLE = 2047


@dataclass(frozen=True)
class Worst:
    is_misrounded: bool
    ulp: float
    position: int
    inputs: list[str]
    exact: str
    rounded: str
    got: str

    @property
    def rank(self) -> tuple[bool, float, int]:
        return self.is_misrounded, self.ulp, -self.position


@dataclass
class Figures:
    """Of one kernel."""

    status: Status = "ok"
    reason: str | None = None
    tasks: set[int] = field(default_factory=set)
    special_mismatches: int = 0
    worst: Worst | None = None
    bins: dict[int, tuple[int, float, int]] = field(default_factory=dict)
    """How many inputs each has had, their max ULP, and how many are misrounded."""

    def add(self, other: "Figures") -> None:
        if self.status == "ok":
            self.status, self.reason = other.status, other.reason
        self.tasks |= other.tasks
        self.special_mismatches += other.special_mismatches
        candidates = filter(None, (self.worst, other.worst))
        self.worst = max(candidates, key=lambda worst: worst.rank, default=None)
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


def strict(number: float) -> float | str:
    """As strict JSON can hold it."""
    return number if math.isfinite(number) else repr(number)


@dataclass
class Findings:
    """Of some of a sweep's tasks."""

    kernels: dict[int, Figures] = field(default_factory=dict)
    fingerprints: dict[int, int] = field(default_factory=dict)
    """By task."""

    def add(self, other: "Findings") -> None:
        for number, figures in other.kernels.items():
            self.kernels.setdefault(number, Figures()).add(figures)
        self.fingerprints |= other.fingerprints

    def forget_failures(self) -> None:
        """Their cause may have passed, as a lack of memory does."""
        self.kernels = {n: figures for n, figures in self.kernels.items() if figures.status == "ok"}
