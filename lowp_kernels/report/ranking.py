"""Kernels in order of speed, and whether one's lead over another is more than noise."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from lowp_kernels.cases.label import Label
from lowp_kernels.records.record import Record
from lowp_kernels.report.rows import Row, usual_baseline
from lowp_kernels.support.names import format_ratio, format_seconds, plain

LEVEL = 1.05
"""Times within this ratio of each other count as level, which is a tie. It is a rough choice."""
Quote = Callable[[str], str]
"""Makes a name that a user chose safe to put in a sentence."""


def is_ahead(pairs: Sequence[tuple[Record, Record]]) -> bool:
    """Say whether the first of each pair is faster on average, by more than noise explains."""
    leads, doubts = [], []
    for first, second in pairs:
        if first.seconds and second.seconds:
            leads.append(math.log(second.seconds / first.seconds))
            # The noise is taken from the two ends of the 95% intervals that face each other.
            if first.interval:
                doubts.append(math.log(first.interval[1] / first.seconds))
            if second.interval:
                doubts.append(math.log(second.interval[0] / second.seconds))
    return sum(leads) > max(len(leads) * math.log(LEVEL), math.hypot(*doubts))


def _time(record: Record) -> float:
    return record.seconds or math.nan


class Ranking:
    """Kernels by speed on some cases. Two are compared on the cases that both ran."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._records: dict[str, dict[Label, Record]] = {}
        for record in (row.record for row in rows):
            self._records.setdefault(record.kernel, {})[record.case] = record
        self.cases = {row.record.case for row in rows}
        self.baselines = {
            name: usual_baseline(row for row in rows if row.record.kernel == name)
            for name in self._records
        }
        """For each kernel, the one that its speed-ups are over."""
        # A kernel with half the cases or fewer is not ranked: it could win on its best ones alone.
        # The others are ordered by how many rivals beat them.
        most = max(map(len, self._records.values()))
        ranked = [name for name, by_case in self._records.items() if 2 * len(by_case) > most]
        self.order = sorted(ranked, key=lambda a: sum(self.lead(b, a) > 1 for b in ranked))
        self.fastest = self.order[0]
        self.level = [x for x in self.order[1:] if not is_ahead(self._pairs(self.fastest, x))]
        """The kernels that tie with the fastest."""

    def _pairs(self, kernel: str, rival: str) -> list[tuple[Record, Record]]:
        rivals = self._records.get(rival, {})
        return [(x, rivals[case]) for case, x in self._records[kernel].items() if case in rivals]

    def lead(self, kernel: str, rival: str) -> float:
        """Give how many times as fast as the rival a kernel is, or zero if they share no case."""
        ratios = [_time(second) / _time(first) for first, second in self._pairs(kernel, rival)]
        return statistics.geometric_mean(ratios) if ratios else 0

    def is_ahead_of_baseline(self, kernel: str) -> bool:
        return is_ahead(self._pairs(kernel, self.baselines[kernel] or kernel))

    def speed_of(self, kernel: str, quote: Quote = plain) -> str:
        """Word a kernel's lead over its baseline or best rival, or with neither, its time."""
        for rival in (self.baselines[kernel], *self.order):
            if rival and rival != kernel and (lead := self.lead(kernel, rival)):
                return f"{format_ratio(lead)} {quote(rival)}"
        return format_seconds(statistics.geometric_mean(map(_time, self._records[kernel].values())))

    def upsets(self) -> Counter[str]:
        """Count the cases on which another kernel wins, and is clearly ahead of `fastest`."""
        wins = Counter[str]()
        for case, record in self._records[self.fastest].items():
            best = min((x[case] for x in self._records.values() if case in x), key=_time)
            wins[best.kernel] += is_ahead([(best, record)])
        return +wins  # The plus drops the counts of zero.
