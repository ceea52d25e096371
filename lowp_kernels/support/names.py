"""Names that users type."""

import difflib
from collections.abc import Iterable


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with all of them if none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {', '.join(names)}." if names else "There are none."


def choose(argument: str, name: object, valid: Iterable[str]) -> str:
    """The valid name that `name` spells, in any letter case."""
    names = list(valid)
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be one of {', '.join(names)}, not {name!r}")
    for candidate in names:
        if candidate.lower() == name.strip().lower():
            return candidate
    raise ValueError(f"unknown {argument} {name!r}. {suggestion(name, names)}")


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
