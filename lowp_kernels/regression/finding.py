"""One difference between an old and a new record of a kernel, and the words for a change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lowp_kernels.support.names import format_percent, format_ratio

TradeValue = float | str | None
"""A value in an `accept` entry, the table in pyproject.toml that lets a regression pass: a bound, a
fingerprint, an accuracy class or True."""


@dataclass(frozen=True)
class Finding:
    """One thing that changed. A kernel's verdict follows from the effects of all its findings."""

    topic: Literal["status", "fingerprint", "promise", "error", "memory", "speed"]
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


def worded(findings: Sequence[Finding]) -> list[str]:
    """Word a kernel's findings. Where any is for the worse, those that improved are marked."""
    has_worse = any(finding.effect in ("worse", "not compared") for finding in findings)
    return [f"improved: {x}" if has_worse and x.effect == "better" else str(x) for x in findings]


def show_ratio(ratio: float) -> str:
    """Word the ratio of a new time to an old one, as in `12% slower`."""
    if ratio < 1:
        return f"{format_ratio(1 / ratio)} as fast"
    return f"{format_percent(ratio - 1)} slower" if ratio < 2 else f"{format_ratio(ratio)} as slow"
