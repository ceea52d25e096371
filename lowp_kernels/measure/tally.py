"""A record's error figures, from the errors of the outputs that its kernel has given."""

import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

from lowp_kernels.accuracy.error import UlpError, extreme
from lowp_kernels.accuracy.review import Review
from lowp_kernels.accuracy.statistics import ErrorStatistics, worst_statistics
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.records.record import Figures, Record

_MOST_RATIO, _LEAST_ELEMENTS = 16, 32


class ErrorTally:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._seen: dict[str | None, dict[int, dict[str, UlpError]]] = {}
        """By result (None for all together), by input, and by the hash of the output."""
        self._statistics: dict[str, ErrorStatistics | None] = {}
        self._worst, self._count = (False, -1.0), 0

    def _figures(self, name: str | None, variant: int, bits: str, fields: Any) -> Figures:
        seen = self._seen.setdefault(name, {})
        seen.setdefault(variant, {})[bits] = UlpError(**fields)
        groups = [outputs.values() for outputs in seen.values()]
        figures = Figures(error=extreme(max, list(chain(*groups))))
        if any(len(group) > 1 for group in groups):
            figures.least = extreme(max, [extreme(min, group) for group in groups])
        return figures

    def add(self, variant: int, found: Mapping[str, Any]) -> None:
        """`found` is from `CaseTruth.measure`. Raises InvalidKernelError."""
        record, bits, error = self._record, found["bits"], found["error"]
        whole = self._figures(None, variant, bits, error)
        record.error, record.least = whole.error, whole.least
        if results := found.get("results"):
            record.results = {x: self._figures(x, variant, *results[x]) for x in results}
        for name, fields in found["statistics"].items():
            new = ErrorStatistics(**fields)
            self._statistics[name] = worst_statistics([self._statistics.get(name), new])
        record.statistics = worst_statistics(self._statistics.values())
        for name, figures in (record.results or {}).items():
            figures.statistics = self._statistics.get(name)
        if fields := found["review"]:
            review = Review(**fields)
            record.review = record.review.with_another(review) if record.review else review
        record.traffic = found["traffic"]
        self._count = math.prod((found["detail"] or {}).get("shape", ()))
        if (rank := (error["misrounded"] > 0, error["max_ulp"])) > self._worst:
            self._worst, record.detail = rank, found["detail"]
        # On other kinds of input, even an honest kernel's error varies widely.
        if record.case.input == "normal" and not any(".input" in x for x in record.case.options):
            self._check_consistency()

    def _check_consistency(self) -> None:
        """Whether the outputs can be those of one honest computation."""
        first, second = (self._seen[None].get(variant, {}) for variant in (0, 1))
        for bits in first.keys() & second.keys():
            good, bad = sorted(errors[bits].max_ulp for errors in (first, second))
            if bad > _MOST_RATIO * max(good, 0.5) and (
                good <= 0.5 or self._count >= _LEAST_ELEMENTS
            ):
                raise InvalidKernelError(
                    "remembers an earlier answer: it gave one input the result of the other"
                )
        for outputs in filter(None, (first, second)):
            ordered = sorted(outputs.values(), key=lambda error: error.scaled_ulp)
            best, worst = ordered[0], ordered[-1]
            # The order of a sum moves a few results a long way, but not the worst of many.
            is_telling = self._count >= _LEAST_ELEMENTS or (
                best.scaled_ulp <= 0.5 and worst.max_ulp >= 64
            )
            if is_telling and worst.scaled_ulp > _MOST_RATIO * max(best.scaled_ulp, 0.5):
                figures = f"{best.scaled_ulp:.3g} and {worst.scaled_ulp:.3g} scaled ULP"
                raise InvalidKernelError(
                    f"is right only on some calls: the same input gave {figures}"
                )
