"""What results show as a whole, beyond the error of each element."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.accuracy.stochastic import judge_bias
from lowp_kernels.numbers.formats import Array


@dataclass
class Review:
    snr_db: float | None = None
    """A quantizer's signal-to-noise ratio, if that is finite."""
    notes: list[str] = field(default_factory=list)
    """Which convention the results follow, and what could not be judged."""
    fault: str | None = None
    """Why they are wrong whatever the kernel promised."""
    is_stochastic: bool = False

    def with_another(self, other: "Review") -> "Review":
        """The worse of two, for another input or call."""
        ratios = [x.snr_db for x in (self, other) if x.snr_db is not None]
        notes = list(dict.fromkeys([*self.notes, *other.notes]))
        return Review(
            min(ratios, default=None), notes, self.fault or other.fault, self.is_stochastic
        )


def review(results: Sequence[Array], due: Sequence[Exact]) -> tuple[Sequence[Exact], Review | None]:
    """Also gives what each result is to be held to, which may depend on the others."""
    if due[0].reviewer and len(due) > 1:
        return due[0].reviewer(results, due)
    judged = [
        judge_bias(x, exact) for x, exact in zip(results, due, strict=True) if exact.neighbours
    ]
    if not judged:
        return due, None
    faults, notes = ([*filter(None, texts)] for texts in zip(*judged, strict=True))
    return due, Review(None, notes[:1], next(iter(faults), None), is_stochastic=True)
