"""`Check`, the verdict that `lk.check` returns, and the text that printing it gives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypedDict

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.accuracy.rule import CheckStatus, ResultCheck, status_of
from lowp_kernels.checking.holdings import Inputs
from lowp_kernels.support.names import format_number, format_percent, format_ratio, format_seconds

_HEADINGS = {"passed": "Passed", "failed": "Failed", "unjudged": "Could not judge"}


class Failure(TypedDict):
    """One of the distinct failures that a search found."""

    fault: str
    """What went wrong, in one line."""
    reproduction: str | None
    """None if no input is to blame, as with a race."""


@dataclass
class Check:
    """What `check` found. Printing it gives the whole account."""

    results: dict[str, ResultCheck] = field(default_factory=dict)
    """By name: `result`, `result[0]`, `gradient of args[1]`, `gradient of weight` and so on."""
    fault: str | None = None
    """What the kernel did wrong as a whole, such as raising an exception."""
    problem: str | None = None
    """Why the check could not judge."""
    traceback: str | None = None
    """The frames of the user's code that led to an exception."""
    notes: list[str] = field(default_factory=list)
    seconds: float | None = None
    reference_seconds: float | None = None
    counterexample: Inputs | None = field(default=None, repr=False)
    """The failing `args` and `kwargs` that `search=True` found. `results` then describe these."""
    reproduction: str | None = None
    """The lines of Python that make the counterexample from the caller's arguments."""
    failures: list[Failure] = field(default_factory=list)
    """Each distinct failure that the search found. The other fields describe the first."""

    @property
    def status(self) -> CheckStatus:
        """`passed`, `failed`, or `unjudged`."""
        status = "failed" if self.fault else status_of(self.results.values())
        return "unjudged" if self.problem and status == "passed" else status

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def summary(self) -> str:
        """What failed, in one line."""
        failed = (f"{x.name}: {x.fault}: {x.message}" for x in self.results.values() if x.failed)
        return self.fault or next(failed, "")

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [": ".join(filter(None, (_HEADINGS[self.status], self.fault or self.problem)))]
        if self.seconds and self.reference_seconds:
            ratio = format_ratio(self.reference_seconds / self.seconds)
            lines[0] += f" ({format_seconds(self.seconds)} a call, {ratio} the reference's speed)"
        lines += self.traceback.split("\n") if self.traceback else []
        for result in self.results.values():
            lines += _lines(result)
        lines += [f"  note: {note}" for note in self.notes]
        if self.reproduction:
            lines.append("The search found this input:")
            lines += [f"  {line}" for line in self.reproduction.split("\n")]
        for failure in self.failures[1:]:
            lines.append(f"It also found: {failure['fault']}")
            lines += [f"  {line}" for line in (failure["reproduction"] or "").splitlines()]
        return "\n".join(lines)


def _figures(error: ErrorFigures) -> str:
    bias = format_number(error.bias, signed=True)
    return f"largest {format_number(error.largest)}, RMS {format_number(error.rms)}, bias {bias}"


def _worth_of_a_pass(result: ResultCheck) -> str:
    if not result.passed or result.sensitivity is None:
        return ""
    if result.sensitivity == math.inf:
        return "zeros would pass too, as its exact value is zero or is lost in rounding noise"
    return f"a gain of {format_percent(result.sensitivity)} would have failed"


def _lines(result: ResultCheck) -> Iterator[str]:
    account = "; ".join(filter(None, (_worth_of_a_pass(result), result.message)))
    yield f"  {result.name}: " + ": ".join(filter(None, (result.fault or "ok", account)))
    if result.error and result.eager_error:
        line = f"    error in units of rounding noise: {_figures(result.error)}"
        if result.clipped_at:
            clip = format_number(result.clipped_at)
            line += f" (for RMS and bias, each error is clipped at {clip})"
        yield line
        if not result.passed:
            yield f"    that of the eager reference:      {_figures(result.eager_error)}"
    if result.worst_index is not None and result.failed:
        values = f"got {result.got:.9g}, exact {result.exact:.9g}"
        yield f"    worst at {list(result.worst_index)}: {values}"
