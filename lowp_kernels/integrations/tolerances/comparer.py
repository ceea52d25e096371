"""What we know of a *comparer*: a function that holds two values to be equal or close."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Comparer:
    function: Function
    """Calls of this one are not watched."""
    name: str
    parameters: tuple[str, ...]
    """Their names, in order."""
    is_elementwise: bool = False
    """Whether it is known to judge each element alone, with no side effect, as NumPy's do."""
    needs_no_tolerance: bool = False
    """Whether it is one of ours, such as `lk.check`, which leaves nothing to examine."""


class NotExaminedError(Exception):
    """A call cannot be examined. The message is the reason that the summary gives."""
