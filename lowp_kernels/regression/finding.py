"""One difference between two records of a kernel, and the words for a change."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    topic: Literal["status", "fingerprint", "promise", "error", "speed"]
    effect: Literal["worse", "better", "inconclusive", "not compared", "note"]
    text: str
    trade: tuple[str, Any] | None = None
    """The setting that would accept it, and the least value that does."""
    result: str = ""
    """The one that it is about, if the op has several."""
    accepted_for: str | None = None
    """The reason that the settings give for accepting it."""
    is_shown: bool = True
    """False for a rise in error that fails only because it could not be shown to be chance."""

    @property
    def fails(self) -> bool:
        return self.effect == "worse" and self.accepted_for is None

    @property
    def is_owed(self) -> bool:
        """Whether it stands for a comparison that was due, and that nothing excuses."""
        return self.effect == "not compared" and self.accepted_for is None

    def __str__(self) -> str:
        return f"{self.text} (accepted: {self.accepted_for})" if self.accepted_for else self.text


def not_compared(why: str, *, is_the_bases_fault: bool = False) -> Finding:
    """A change cannot mend its base, so the settings may accept what the base leaves undone."""
    trade = ("not_compared", True) if is_the_bases_fault else None
    return Finding("status", "not compared", why, trade)


def show_change(old: float, new: float, fewest: int = 4) -> str:
    """With as many digits as it takes to tell them apart."""
    if isinstance(old, int) and isinstance(new, int):
        return f"{old:,} → {new:,}"
    digits = next((n for n in range(fewest, 17) if f"{old:.{n}g}" != f"{new:.{n}g}"), fewest)
    return f"{old:.{digits}g} → {new:.{digits}g}"


def show_ratio(ratio: float) -> str:
    """Of a new time over an old one."""
    if ratio < 1:
        return f"{1 / ratio:.2f}× as fast"
    return f"{ratio - 1:.0%} slower" if ratio < 2 else f"{ratio:.2f}× as slow"
