"""The project's cases.txt: the ids of the cases on which its commits are measured.

It lies in the *suite*, the project's folder of benchmarks. *Today's* list is the working tree's.
A change goes from a `base` commit to a `head`.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import parse_threads, read_label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project, module_in
from lowp_kernels.numbers.formats import dtype_name
from lowp_kernels.records.record import Commit
from lowp_kernels.support.files import read_text

LISTING = "cases.txt"
SPARE_LISTING = "lowp_cases.txt"
"""The list's name in a suite where another tool's file was already called cases.txt."""


class ListedCase(NamedTuple):
    """One id of the list, as it was typed."""

    id: str
    place: str
    """The file and line that list the case, for a message."""
    is_binding: bool = True
    """Whether it is a mistake if none of the commits has this case."""

    def resolve(self) -> Case:
        """Make the case with the ops of this process. Raises HistoryError, which names the line."""
        try:
            return Case.from_id(self.id)
        except (TypeError, ValueError) as error:
            raise HistoryError(f"{self.place}: {error}") from None


@cache
def _read_list(project: Project, commit: Commit | None) -> tuple[ListedCase, ...] | None:
    """Read a commit's list, or else the working tree's. Gives None if it has none of ours."""
    for path in (project.benchmarks / name for name in (SPARE_LISTING, LISTING)):
        name = os.path.relpath(path) + (f" of {commit.name}" if commit else "")
        try:
            if commit:
                text = project.repository.read(commit, path)
            else:
                text = read_text(path) if os.path.lexists(path) else None
        except (OSError, ValueError) as error:
            raise HistoryError(f"cannot read {name}: {error}") from None
        if text is None:
            continue
        cases: dict[str, ListedCase] = {}
        for number, line in enumerate(text.splitlines(), 1):
            for word in line.partition("#")[0].split():
                cases.setdefault(word, ListedCase(word, f"{name}, line {number}"))
        # Another tool's suite may have a cases.txt too.
        has_our_suite = path.with_name(f"{module_in(path.parent)}.py").exists()
        is_ours = has_our_suite or any(read_label(word).op for word in cases)
        return tuple(cases.values()) if is_ours else None
    return None


def todays_cases(project: Project) -> Sequence[ListedCase] | None:
    """Read the working tree's list, if any. Raises HistoryError for a line that is no id."""
    cases = _read_list(project, None)
    for case in cases or ():
        if not read_label(case.id).op:
            case.resolve()  # It raises, and says what is wrong with the id.
    return cases


def dropped_cases(project: Project, base: Commit, head: Commit) -> list[ListedCase]:
    """List the cases that a change takes off the list, which could otherwise hide a regression."""
    kept = {case.id for case in _read_list(project, head) or ()}
    cases = _read_list(project, base) or ()
    return [case._replace(is_binding=False) for case in cases if case.id not in kept]


def bound_to(project: Project, head: Commit, cases: Sequence[ListedCase]) -> list[ListedCase]:
    """Mark which of today's cases `head` must have: all if it is current, else those it listed."""
    if head.is_working_tree or head == project.repository.commit("HEAD"):
        return list(cases)
    listed_then = {case.id for case in _read_list(project, head) or ()}
    return [case._replace(is_binding=case.id in listed_then) for case in cases]


def matching(cases: Sequence[ListedCase], choice: Choice) -> list[ListedCase]:
    """Keep the cases with the chosen ops, formats, layouts and threads.

    Flags that ask for other cases than these, such as a shape, leave none.
    """
    other_flags = replace(choice, ops=(), dtypes=(), layouts=(), threads=())
    # A value with "=" is for a single operand, which also asks for other cases.
    if other_flags != Choice() or any("=" in text for text in (*choice.dtypes, *choice.layouts)):
        return []

    def is_chosen(case: ListedCase) -> bool:
        label = read_label(case.id)
        parts = (
            (choice.ops, label.op, str.lower),
            (choice.dtypes, label.dtype, dtype_name),
            (choice.layouts, label.layout, lambda text: text.lower().replace("-", "_")),
            (choice.threads, label.threads, parse_threads),
        )
        try:
            return all(spell(part) in map(spell, flags) for flags, part, spell in parts if flags)
        except ValueError:
            return True  # A misspelt id stays, so that it is reported and not silently left out.

    return list(filter(is_chosen, cases))
