"""Match the names that users type, and put lists, numbers and exceptions into words."""

import difflib
import math
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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


def format_number(value: float, digits: int = 3, *, signed: bool = False) -> str:
    """Write a measured figure. Every verdict, table and message follows this one rule.

    It has three significant digits, and all of its whole ones: 0.00123, 0.500, 76.4 and 16,568.
    Below 0.0001 and from a million up it has an exponent: 3.14e+09. Zero is "0", an infinity "inf",
    and NaN, which stands for what was not measured, "unknown". What is only roughly known, such as
    a standard error, is given two `digits`. A count is no such figure, and is written whole.
    """
    if math.isnan(value):
        return "unknown"
    if value == 0:
        return "0"
    sign = "+" if signed else ""
    scientific = f"{value:{sign}.{digits - 1}e}"
    if math.isinf(value):
        return scientific
    exponent = int(scientific.partition("e")[2])  # That of the rounded value: 9.996 is 10.0.
    if exponent < -4 or abs(round(value)) >= 10**6:
        return scientific
    return f"{value:{sign},.{max(digits - 1 - exponent, 0)}f}"


def format_apart(first: float, second: float) -> tuple[str, str]:
    """Write two figures with as many more digits as it takes to tell them apart."""
    for digits in range(3, 18):  # Any two floats differ within 17 digits.
        texts = format_number(first, digits), format_number(second, digits)
        if texts[0] != texts[1]:
            return texts
    return format_number(first), format_number(second)


def format_change(old: float, new: float) -> str:
    """Write "old → new" so that a change shows, as in "0.5000 → 0.5004". An `int` is a count."""
    if isinstance(old, int) and isinstance(new, int):
        return f"{old:,} → {new:,}"
    return " → ".join(format_apart(old, new))


def format_seconds(seconds: float) -> str:
    """Write a time in the unit that suits it, as in "147 µs" and "1.20 s"."""
    units = ("ns", 1e9), ("µs", 1e6), ("ms", 1e3)
    # From 999.5 up, three digits would round to 1,000, so the next unit is taken.
    unit, scale = next((pair for pair in units if seconds * pair[1] < 999.5), ("s", 1))
    return f"{format_number(seconds * scale)} {unit}"


def format_bytes(count: float) -> str:
    """Write an amount of memory in the unit that suits it, as in "512 B" and "1.50 MiB"."""
    if count < 1024:
        return f"{count:,.0f} B"
    units = ("KiB", 2**10), ("MiB", 2**20)
    unit, size = next((pair for pair in units if count / pair[1] < 1023.5), ("GiB", 2**30))
    return f"{format_number(count / size)} {unit}"


def format_ratio(ratio: float | None) -> str:
    """Write a ratio, as in "1.50×", or nothing if there is none."""
    return "" if ratio is None else f"{format_number(ratio)}×"


def format_percent(share: float, *, signed: bool = False) -> str:
    """Write a share with two digits, as in "0.25%" and "12%"."""
    text = format_number(100 * share, 2, signed=signed)
    return f"{text}%" if math.isfinite(share) else text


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
