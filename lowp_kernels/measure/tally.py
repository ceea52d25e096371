"""A record's error figures, from the measurements of all the outputs that its kernel has given.

A case has two inputs, and a *variant*, 0 or 1, says which one a call got. The limits of the guards
are rough choices, and 0.5 ULP in them is the error of correct rounding.
"""

import math
from itertools import chain

from lowp_kernels.accuracy.figures import ErrorFigures, best_of, combined, worst_of
from lowp_kernels.accuracy.rule import ResultCheck, status_of
from lowp_kernels.measure.measurement import Measurement
from lowp_kernels.plugin._backend import InvalidKernelError
from lowp_kernels.records.record import CheckOutcome, Figures, Record
from lowp_kernels.support.names import format_number

_MOST_RATIO = 16
"""Two outputs of one honest kernel do not differ in their largest error by more than this."""
_FEWEST_ELEMENTS = 32
"""With fewer elements an honest kernel may top `_MOST_RATIO`, as another order of a sum moves a
few results a long way."""
_GRAVITY = ("passed", "unjudged", "failed")  # A check's statuses, from the best to the worst.
_Seen = dict[int, dict[str, ErrorFigures]]
"""Errors by the input's variant, and by the hash of the output."""


def _figures_of(seen: _Seen) -> Figures:
    """Give the worst error of any output, and if one input gave differing bits, also `least`.

    `least` takes each input's best figures, and then the worse of the two inputs.
    """
    groups = [outputs.values() for outputs in seen.values()]
    figures = Figures(error=worst_of(list(chain(*groups))))
    if any(len(group) > 1 for group in groups):
        figures.least = worst_of(list(map(best_of, groups)))
    return figures


class ErrorTally:
    """Fills in a record, and guards against outputs that contradict each other."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._whole: _Seen = {}
        self._by_result: dict[str, _Seen] = {}
        self._worst_rank = False, -1.0
        self.checks: list[ResultCheck] = []
        """The verdicts on the call that fared worst under the check's rule, if that was applied."""

    def add(self, variant: int, measurement: Measurement) -> None:
        """Count the outputs for one input. Raises InvalidKernelError."""
        self._add_checks(measurement.checks)
        if not measurement.errors:
            return
        record, error = self._record, combined(measurement.errors.values())
        self._whole.setdefault(variant, {})["".join(measurement.hashes.values())] = error
        whole = _figures_of(self._whole)
        record.error, record.least = whole.error, whole.least
        if len(measurement.errors) > 1:
            for name, bits in measurement.hashes.items():
                seen = self._by_result.setdefault(name, {})
                seen.setdefault(variant, {})[bits] = measurement.errors[name]
            record.results = {name: _figures_of(seen) for name, seen in self._by_result.items()}
        if review := measurement.review:
            record.review = record.review.with_another(review) if record.review else review
        record.traffic = measurement.traffic
        # A `detail` has the shape and worst element of a call's worst result. Keep the worst one.
        if (rank := (error.misrounded > 0, error.max_ulp)) > self._worst_rank:
            self._worst_rank, record.detail = rank, measurement.detail
        case = record.case
        has_other_kinds = any(name.endswith(".input") for name in case.options)
        # Unless all operands are normally distributed, even an honest kernel's error varies widely.
        # A task, which has no op, may have any data, so it is guarded only once it has failed.
        is_failed_task = not case.op and status_of(measurement.checks) == "failed"
        if is_failed_task or (case.input == "normal" and not has_other_kinds):
            size = math.prod((measurement.detail or {}).get("shape", ()))
            self._guard_against_stale_answers(size >= _FEWEST_ELEMENTS)
            self._guard_against_uneven_calls(size >= _FEWEST_ELEMENTS)

    def _add_checks(self, checks: list[ResultCheck]) -> None:
        status, before = status_of(checks), self._record.check
        if checks and not (before and _GRAVITY.index(before.status) >= _GRAVITY.index(status)):
            reasons = [
                f"{check.name}: {check.message}" if len(checks) > 1 else check.message
                for check in checks
                if status_of([check]) == status != "passed"
            ]
            self.checks, self._record.check = checks, CheckOutcome(status, "; ".join(reasons))

    def _guard_against_stale_answers(self, has_many_elements: bool) -> None:
        """Raise if both inputs got the same bits, which suit one and are far off for the other."""
        first, second = (self._whole.get(variant, {}) for variant in (0, 1))
        for bits in first.keys() & second.keys():
            good, bad = sorted(errors[bits].max_ulp for errors in (first, second))
            if bad > _MOST_RATIO * max(good, 0.5) and (good <= 0.5 or has_many_elements):
                raise InvalidKernelError(
                    "remembers an earlier answer: it gave one input the result of the other"
                )

    def _guard_against_uneven_calls(self, has_many_elements: bool) -> None:
        """Raise if one input got both a good output and a far worse one."""
        for outputs in self._whole.values():
            ordered = sorted(outputs.values(), key=lambda error: error.scaled_ulp)
            best, worst = ordered[0], ordered[-1]
            # With few elements, only a correct output beside one that is 64 ULP off is evidence.
            is_telling = has_many_elements or (best.scaled_ulp <= 0.5 and worst.max_ulp >= 64)
            if is_telling and worst.scaled_ulp > _MOST_RATIO * max(best.scaled_ulp, 0.5):
                figures = f"{format_number(best.scaled_ulp)} and {format_number(worst.scaled_ulp)}"
                raise InvalidKernelError(
                    f"is right only on some calls: the same input gave {figures} scaled ULP"
                )
