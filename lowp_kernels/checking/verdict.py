"""`Check`, the verdict that `lk.check` returns, and the text that printing it gives."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.accuracy.rule import CheckStatus, ResultCheck, status_of
from lowp_kernels.checking.program import Inputs
from lowp_kernels.support.names import format_ratio, format_seconds

_HEADINGS = {"passed": "Passed", "failed": "Failed", "unjudged": "Could not judge"}


@dataclass
class Check:
    """What `check` found. Printing it gives the whole account."""

    results: dict[str, ResultCheck] = field(default_factory=dict)
    """By name: `result`, `result[0]`, `gradient of args[1]`, `gradient of weight` and so on."""
    fault: str | None = None
    """What the kernel did wrong as a whole, such as raising an exception."""
    problem: str | None = None
    """Why the check could not judge."""
    notes: list[str] = field(default_factory=list)
    seconds: float | None = None
    reference_seconds: float | None = None
    counterexample: Inputs | None = field(default=None, repr=False)
    """The failing `args` and `kwargs` that `search=True` found. `results` then describe these."""
    reproduction: str | None = None
    """The lines of Python that make the counterexample from the caller's arguments."""

    @property
    def status(self) -> CheckStatus:
        """`passed`, `failed`, or `unjudged`."""
        status = "failed" if self.fault else status_of(self.results.values())
        return "unjudged" if self.problem and status == "passed" else status

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [": ".join(filter(None, (_HEADINGS[self.status], self.fault or self.problem)))]
        if self.seconds and self.reference_seconds:
            ratio = format_ratio(self.reference_seconds / self.seconds)
            lines[0] += f" ({format_seconds(self.seconds)} a call, {ratio} the reference's speed)"
        for result in self.results.values():
            lines += _lines(result)
        lines += [f"  note: {note}" for note in self.notes]
        if self.reproduction:
            lines.append("The search found this input:")
            lines += [f"  {line}" for line in self.reproduction.split("\n")]
        return "\n".join(lines)


def _figures(error: ErrorFigures) -> str:
    return f"largest {error.largest:.3g}, RMS {error.rms:.2f}, bias {error.bias:+.2f}"


def _lines(result: ResultCheck) -> Iterator[str]:
    yield f"  {result.name}: " + ": ".join(filter(None, (result.fault or "ok", result.message)))
    if result.error and result.eager_error:
        yield f"    error in units of rounding noise: {_figures(result.error)}"
        if not result.passed:
            yield f"    that of the eager reference:      {_figures(result.eager_error)}"
    if result.worst_index is not None and not result.passed:
        values = f"got {result.got:.9g}, exact {result.exact:.9g}"
        yield f"    worst at {list(result.worst_index)}: {values}"
