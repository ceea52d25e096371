"""One difference between an old and a new record of a kernel, and the words for a change."""

from dataclasses import dataclass
from typing import Literal

TradeValue = float | str | None
"""A value in an `accept` entry, the table in pyproject.toml that lets a regression pass: a bound, a
fingerprint, an accuracy class or True."""


@dataclass(frozen=True)
class Finding:
    """One thing that changed. A kernel's verdict follows from the effects of all its findings."""

    topic: Literal["status", "fingerprint", "promise", "error", "speed"]
    effect: Literal["worse", "better", "inconclusive", "not compared", "note"]
    text: str
    trade: tuple[str, TradeValue] | None = None
    """The key of `[[tool.lowp.accept]]` that would let it pass, and the least value that does."""
    result: str = ""
    """The name of the result that the finding is about, if the op has several."""
    accepted_for: str | None = None
    """The reason that the settings give for accepting it."""
    is_shown: bool = True
    """Whether the change is proved. A rise in error that may or may not be chance is not: it fails
    the gate, but makes no step in a history."""

    @property
    def fails(self) -> bool:
        return self.effect == "worse" and self.accepted_for is None

    @property
    def is_owed(self) -> bool:
        """Whether it stands for a comparison that was not made, and that nothing excuses."""
        return self.effect == "not compared" and self.accepted_for is None

    @property
    def blocks(self) -> bool:
        return self.fails or self.is_owed

    def __str__(self) -> str:
        return f"{self.text} (accepted: {self.accepted_for})" if self.accepted_for else self.text


def not_compared(why: str, *, is_the_bases_fault: bool = False) -> Finding:
    """Say why a kernel has no verdict. Settings may excuse this only if the old side caused it."""
    trade = ("not_compared", True) if is_the_bases_fault else None
    return Finding("status", "not compared", why, trade)


def show_change(old: float, new: float, fewest: int = 4) -> str:
    """Write `old → new`, with as many digits as it takes to tell them apart."""
    if isinstance(old, int) and isinstance(new, int):
        return f"{old:,} → {new:,}"
    digits = next((n for n in range(fewest, 17) if f"{old:.{n}g}" != f"{new:.{n}g}"), fewest)
    return f"{old:.{digits}g} → {new:.{digits}g}"


def show_ratio(ratio: float) -> str:
    """Word the ratio of a new time to an old one, as in `12% slower`."""
    if ratio < 1:
        return f"{1 / ratio:.2f}× as fast"
    return f"{ratio - 1:.0%} slower" if ratio < 2 else f"{ratio:.2f}× as slow"
