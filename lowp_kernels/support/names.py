"""Match the names that users type, and put lists, numbers and exceptions into words."""

import difflib
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])
_MACHINERY = re.compile(
    r"^<|/(lowp_\w+|importlib)/|/torch/(utils|autograd|_\w+|overrides|nn/modules/module)\b"
)
"""The files of frames that help no user: none at all, ours, and those that only pass a call on."""


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Return a sentence with the nearest valid name, or with all of them if none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {', '.join(names)}." if names else "There are none."


def choose(argument: str, name: object, valid: Iterable[str], *, suggests: bool = True) -> str:
    """Return the valid name that `name` spells in any letter case, or raise an error with a hint.

    With `suggests=False` the hint lists all the names, for when near ones mean different things.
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
    """Join the names, as in "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def some_of(names: Sequence[str], most: int = 5) -> str:
    """List the first few, as in "a, b, c and 4 more"."""
    return listing(names if len(names) <= most else [*names[:most], f"{len(names) - most} more"])


def counted(count: int, noun: str) -> str:
    """Put a count before its noun, as in "1 case" and "2,000 cases"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def short_paths(paths: Sequence[str]) -> list[str]:
    """Shorten each path to its last few parts: just enough to tell it from the others."""

    def endings(path: PurePath) -> list[PurePath]:
        return [PurePath(*path.parts[start:]) for start in reversed(range(len(path.parts)))]

    uses = Counter(ending for path in set(map(PurePath, paths)) for ending in endings(path))
    return [
        str(next((ending for ending in endings(path) if uses[ending] == 1), path))
        for path in map(PurePath, paths)
    ]


def renamed(function: _Function, name: str, text: str) -> _Function:
    """Give a function from a factory its public name and docstring, for help and pickle."""
    function.__name__, function.__qualname__, function.__doc__ = name, name, text
    return function


def plain(text: str) -> str:
    """Escape the control characters in the text, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_seconds(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        # From 999.5 up, three digits would round to 1000, so the next unit is taken.
        if seconds * scale < 999.5:
            return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.2f} s"


def format_ratio(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.2g}×" if ratio < 0.1 else f"{ratio:.{2 if ratio < 10 else 1}f}×"


def format_percent(share: float) -> str:
    """Write a share with two digits and no exponent, as "0.00012%" or "150%"."""
    return f"{Decimal(f'{100 * share:.2g}'):f}%"


def one_line(error: BaseException) -> str:
    """Give the exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def is_library_file(path: str) -> bool:
    """Say whether a file of code is Python's own, or that of an installed package."""
    return bool(re.search(r"/lib\w*/python[\d.]+t?/|/Lib/", path.replace("\\", "/")))


def users_traceback(error: BaseException) -> str:
    """Format the frames that led to an error, without ours and those of torch's machinery."""
    frames = traceback.extract_tb(error.__traceback__)
    kept = [x for x in frames if not _MACHINERY.search(PurePath(x.filename).as_posix())]
    return "".join(traceback.format_list(kept)).rstrip()


def with_place(error: BaseException) -> str:
    """Word the error, after the file and line of the user's code that last led to it."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    # Our plugins raise ImportError with a complete message, which needs no type before it.
    reason = str(error) if type(error) is ImportError else one_line(error)
    if isinstance(error, SyntaxError) and error.filename:
        places = [(error.filename, error.lineno)]
        reason = f"{type(error).__name__}: {error.msg}"

    places = [place for place in places if not _MACHINERY.search(PurePath(place[0]).as_posix())]
    # An installed library is named only if no other code is in the traceback.
    places = [place for place in places if not is_library_file(place[0])] or places
    return "{}, line {}: {}".format(*places[-1], reason) if places else reason
