"""Names that users type, and the wording of values in messages."""

import difflib
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with all of them if none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {', '.join(names)}." if names else "There are none."


def choose(argument: str, name: object, valid: Iterable[str], *, suggests: bool = True) -> str:
    """The valid name that `name` spells, in any letter case.

    Where the nearest name could be mistaken for the same thing, list them all and suggest none.
    """
    names = list(valid)
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be one of {', '.join(names)}, not {name!r}")
    for candidate in names:
        if candidate.lower() == name.strip().lower():
            return candidate
    hint = suggestion(name, names) if suggests else f"Choose from {', '.join(names)}."
    raise ValueError(f"unknown {argument} {name!r}. {hint}")


def listing(names: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def some_of(names: Sequence[str], most: int = 5) -> str:
    """List the first few, as in "a, b, c and 4 more"."""
    return listing(names if len(names) <= most else [*names[:most], f"{len(names) - most} more"])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def short_paths(paths: Sequence[str]) -> list[str]:
    """Each with only so many of its folders as tell it from the others."""
    parts = [PurePath(path).parts for path in paths]
    ends = Counter(own[start:] for own in set(parts) for start in range(len(own)))
    unique = ([own[n:] for n in range(len(own)) if ends[own[n:]] == 1] or [own] for own in parts)
    return [str(PurePath(*found[-1])) for found in unique]


def renamed(function: _Function, name: str, text: str) -> _Function:
    """For a function that a factory made, so that help and pickle know it by its public name."""
    function.__name__, function.__qualname__, function.__doc__ = name, name, text
    return function


def plain(text: str) -> str:
    """Other people's text, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_seconds(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.2f} s"


def format_ratio(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.2g}×" if ratio < 0.1 else f"{ratio:.{2 if ratio < 10 else 1}f}×"


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def with_place(error: BaseException) -> str:
    """The error, after the last line of the user's own code that led to it."""
    frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    reason = str(error) if type(error) is ImportError else one_line(error)
    if isinstance(error, SyntaxError) and error.filename:
        frames, reason = [(error.filename, error.lineno)], f"{type(error).__name__}: {error.msg}"
    # Our own plugins raise ImportError with all that there is to say.
    theirs = [f for f in frames if not re.search(r"^<|/(lowp_\w+|importlib)/", f[0])]
    own = [f for f in theirs if not re.search(r"/lib\w*/python[\d.]+t?/", f[0])] or theirs
    return f"{own[-1][0]}, line {own[-1][1]}: {reason}" if own else reason
