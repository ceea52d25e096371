"""The ids of the cases that tests make, and the choice among them.

A test's first call has the test's own id, such as `tests/test_norm.py::test_rms[64]`, and its
second has `#2` after that.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

UNSTEADY = "the test's input or reference differs from run to run: give what it draws a seed"


def id_of(test: str, number: int) -> str:
    return test if number == 1 else f"{test}#{number}"


def split_id(case_id: str) -> tuple[str, int]:
    """Give the test of a case, and the number of its call."""
    match = re.fullmatch(r"(.*)#([0-9]+)", case_id, re.DOTALL)
    return (match[1], int(match[2])) if match else (case_id, 1)


def names_a_test(text: str) -> bool:
    """Say whether an id from the command line is a test's or a test file's, and no catalogue's."""
    return "::" in text or text.endswith(".py")


def is_within(case_id: str, place: str) -> bool:
    """Say whether a case belongs to this folder, file, class or test."""
    parts = tuple(place + mark for mark in ("/", "::", "[", "#"))
    return place in (case_id, ".", "") or case_id.startswith(parts)


def no_call_at(place: str) -> str:
    return f"no test that `tests` lists at {place} calls lk.check or the lowp fixture"


@dataclass(frozen=True)
class ChosenTests:
    """What a command's flags leave of the tests. An empty field leaves them all."""

    places: Sequence[str] = ()
    threads: Sequence[str] = ()
    layouts: Sequence[str] = ()
    is_wanted: Callable[[str], bool] = lambda test: True
    is_timed: Callable[[str], bool] = lambda test: True

    def takes(self, test: str, threads: str, layout: str) -> bool:
        return (
            any(is_within(test, place) for place in self.places or ["."])
            and threads in (self.threads or [threads])
            and layout in (self.layouts or [layout])
            and self.is_wanted(test)
        )
