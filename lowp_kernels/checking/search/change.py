"""`Change`, one way to make a new input from the caller's."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Literal, NamedTuple

Kind = Literal[
    "large values",
    "small values",
    "weights",
    "sizes",
    "layout",
    "indices",
    "lengths",
    "numbers",
    "unread places",
]


class Axis(NamedTuple):
    """Axes of several operands that must have one length, such as the batch."""

    length: int
    members: tuple[tuple[str, int], ...]
    """The name of each operand, with the number of its axis."""
    totals: tuple[str, ...] = ()
    """The operands that cut it into groups, as sizes or offsets."""
    numbers: tuple[str, ...] = ()
    """The Python integers that state its length."""


class Change(NamedTuple):
    kind: Kind
    lines: Sequence[str] = ()
    """They run after the operands have been resized."""
    lengths: Mapping[Axis, int] = {}
    must_matter: bool = False
    """If set, it is tried only if it changes the reference's result."""
    control: Sequence[str] = ()
    """A slight change of the same array. If that fails too, the kernel has a copy of its own."""


def in_turns(sequences: Iterable[Iterable[Change]]) -> list[Change]:
    """Take the first of each, then the second of each, and so on, so that a cap is fair to all."""
    return list(filter(None, chain.from_iterable(zip_longest(*sequences))))
