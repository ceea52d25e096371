"""Add up the calls of each line, choose those to probe, and merge xdist's tallies."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context

from lowp_kernels.integrations.tolerances.distance import Distance
from lowp_kernels.integrations.tolerances.operands import Precision
from lowp_kernels.integrations.tolerances.probes import Blindness
from lowp_kernels.report.tolerances import Line, Tolerance

_ROOM = 2
"""A suggested tolerance is at least this many times what was needed."""
_SMALLER = 0.8
"""Values that shrink by less than this factor move the sensitivity by one step at most."""


def _with_room(needed: float) -> float:
    return float(Context(1, ROUND_CEILING).create_decimal(repr(_ROOM * needed)))


@dataclass
class Tally:
    """What is known of one line so far."""

    calls: int = 0
    probed_calls: int = 0
    unmeasured_calls: int = 0
    reason: str = ""
    """Why the first call that was not examined was not."""
    max_ulp: float = 0.0
    same_array: bool = False
    expects_zeros: bool = False
    blindness: Blindness = field(default_factory=Blindness)
    needed: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each format, the `rtol` and `atol` that just pass."""
    smallest_probed: dict[Hashable, tuple[float, float]] = field(default_factory=dict)
    """For each kind of call, the smallest peak that was probed, and that of a last row."""

    def add_distance(self, distance: Distance, precision: Precision) -> None:
        self.max_ulp = max(self.max_ulp, distance.max_ulp)
        self.expects_zeros |= distance.has_zero_side
        self._need(precision.name, max(distance.rtol, precision.eps), distance.atol)

    def _need(self, name: str, rtol: float, atol: float) -> None:
        before = self.needed.get(name, (0, 0))
        self.needed[name] = max(before[0], rtol), max(before[1], atol)

    def could_be_blinder(self, kind: Hashable, distance: Distance) -> bool:
        """Say whether a call must be probed, and if so count it as probed.

        Among calls with the same settings, those with the smallest values lose most to an `atol`.
        """
        peak, row_peak = self.smallest_probed.get(kind, (math.inf, math.inf))
        new_row_peak = distance.last_row_peak or math.inf
        new_peak = 0 if distance.has_zero_side else distance.peak
        if new_peak >= _SMALLER * peak and new_row_peak >= _SMALLER * row_peak:
            return False
        self.smallest_probed[kind] = min(peak, new_peak), min(row_peak, new_row_peak)
        return True

    def merge(self, other: "Tally") -> None:
        self.calls += other.calls
        self.probed_calls += other.probed_calls
        self.unmeasured_calls += other.unmeasured_calls
        self.reason = self.reason or other.reason
        self.max_ulp = max(self.max_ulp, other.max_ulp)
        self.same_array |= other.same_array
        self.expects_zeros |= other.expects_zeros
        worst = map(max, vars(self.blindness).values(), vars(other.blindness).values())
        self.blindness = Blindness(*worst)
        for name, needed in other.needed.items():
            self._need(name, *needed)

    def as_line(self, site: str) -> Line:
        found = self.blindness
        has_no_gain = found.sensitivity == math.inf
        return Line(
            site,
            self.calls,
            self.max_ulp,
            sensitivity=None if has_no_gain or self.expects_zeros else found.sensitivity,
            passes_zeros=found.passes_zeros or self.expects_zeros,
            same_array=self.same_array,
            passes_wrong_last_row=found.passes_wrong_last_row,
            cannot_fail=found.cannot_fail,
            blind=self.same_array or found.passes_zeros or has_no_gain,
            probed_calls=self.probed_calls,
            unmeasured_calls=self.unmeasured_calls,
            suggested={
                name: Tolerance(*map(_with_room, needed))
                for name, needed in sorted(self.needed.items())
            },
        )
