"""The errors that some of a sweep's tasks found. They add up to the same whole in any order.

A *task* is a numbered stretch of the sweep's inputs. The errors are also counted in bins: by the
binade of the first operand, or for an op that gives an angle, by its degree. A binade's bin is
numbered by float64's sign and exponent bits, and an angle's by its degrees plus 180.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lowp_kernels.accuracy.error import WorstElement
from lowp_kernels.accuracy.figures import ErrorFigures, combined
from lowp_kernels.records.lowp_format import strict
from lowp_kernels.records.record import Status

BINS = 4096  # One for each value of float64's sign and exponent bits.
NO_ANGLE = 2047  # The bin of an angle that is NaN, which is also the bin of the binade of NaN.


def _bin_start(number: int, by_angle: bool) -> float:
    """Give the bin's first degree, or the end of its binade that is nearer to zero."""
    if by_angle and number != NO_ANGLE:
        return number - 180
    is_negative, exponent = divmod(number, 2048)
    size = 0.0 if exponent == 0 else math.inf if exponent == 2047 else 2.0 ** (exponent - 1023)
    return -size if is_negative else size


@dataclass
class KernelFindings:
    """One kernel's errors over the `tasks` that it has done, by result's name and by bin."""

    status: Status = "ok"
    reason: str | None = None
    tasks: set[int] = field(default_factory=set)
    errors: dict[str, ErrorFigures] = field(default_factory=dict)
    worst: WorstElement | None = None
    worst_inputs: list[str] = field(default_factory=list)
    bins: dict[int, tuple[int, float, int]] = field(default_factory=dict)
    """For each bin: how many inputs it has had, their max ULP, and how many are misrounded."""

    def add(self, other: "KernelFindings") -> None:
        if self.status == "ok":
            self.status, self.reason = other.status, other.reason
        self.tasks |= other.tasks
        for name, error in other.errors.items():
            whole = combined([self.errors[name], error]) if name in self.errors else error
            # An index counts within one call of the kernel, so `worst` keeps the place instead.
            self.errors[name] = replace(whole, worst_index=None)
        if other.worst and (self.worst is None or other.worst.rank > self.worst.rank):
            self.worst, self.worst_inputs = other.worst, other.worst_inputs
        for number, (count, ulp, misrounded) in other.bins.items():
            old_count, old_ulp, old_misrounded = self.bins.get(number, (0, 0.0, 0))
            self.bins[number] = old_count + count, max(old_ulp, ulp), old_misrounded + misrounded

    def stored_bins(self, by_angle: bool) -> Iterator[list[object]]:
        """Yield the bins as a results file has them, from the lowest input, with -0 before 0."""
        for number in sorted(self.bins, key=lambda n: (_bin_start(n, by_angle), -n)):
            count, ulp, misrounded = self.bins[number]
            # `strict` turns an infinity into text, for JSON. Errors are good to six decimals.
            yield [strict(_bin_start(number, by_angle)), count, strict(round(ulp, 6)), misrounded]


@dataclass
class Findings:
    """Each kernel's findings by its number, and each task's hash of its inputs and exact values."""

    kernels: dict[int, KernelFindings] = field(default_factory=dict)
    fingerprints: dict[int, int] = field(default_factory=dict)

    def add(self, other: "Findings") -> None:
        for number, findings in other.kernels.items():
            self.kernels.setdefault(number, KernelFindings()).add(findings)
        self.fingerprints |= other.fingerprints
