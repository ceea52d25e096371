"""What outputs show only as a whole: a bias in stochastic rounding, or a quantizer's habits."""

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
        """Merge in the review of another input or call, keeping the worse of the two."""
        ratios = [x.snr_db for x in (self, other) if x.snr_db is not None]
        notes = list(dict.fromkeys([*self.notes, *other.notes]))
        fault = self.fault or other.fault
        return Review(min(ratios, default=None), notes, fault, self.is_stochastic)


def review(
    outputs: Sequence[Array], exacts: Sequence[Exact]
) -> tuple[Sequence[Exact], Review | None]:
    """Give the exact value that each output is held to, and their review if they need one.

    A quantizer's elements are held to the scales that it chose. Other exact values stay as given.
    """
    if exacts[0].reviewer and len(exacts) > 1:
        return exacts[0].reviewer(outputs, exacts)
    pairs = zip(outputs, exacts, strict=True)
    verdicts = [judge_bias(output, exact) for output, exact in pairs if exact.neighbours]
    if not verdicts:
        return exacts, None
    notes = [note for _, note in verdicts if note]
    first_fault = next((fault for fault, _ in verdicts if fault), None)
    return exacts, Review(None, notes[:1], first_fault, is_stochastic=True)
