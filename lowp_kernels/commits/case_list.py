"""The project's list of cases, which every command that measures commits reads."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import parse_threads, read_label
from lowp_kernels.cases.selection import Choice
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.suite_files import module_in
from lowp_kernels.numbers.formats import dtype_name
from lowp_kernels.records.record import Commit
from lowp_kernels.support.files import read_text

LISTING = "cases.txt"
SPARE_LISTING = "lowp_cases.txt"
"""The list's name in a suite that had a cases.txt of its own."""


class ListedCase(NamedTuple):
    id: str
    """As it was typed."""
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


def _read(
    project: Project, text_of: Callable[[Path], str | None], of: str
) -> list[ListedCase] | None:
    for path in (project.benchmarks / name for name in (SPARE_LISTING, LISTING)):
        name = f"{os.path.relpath(path)}{of}"
        try:
            text = text_of(path)
        except (OSError, ValueError) as error:
            raise HistoryError(f"cannot read {name}: {error}") from None
        if text is None:
            continue
        cases: dict[str, ListedCase] = {}
        for number, line in enumerate(text.splitlines(), 1):
            for word in line.partition("#")[0].split():
                cases.setdefault(word, ListedCase(word, f"{name}, line {number}"))
        has_our_suite = path.with_name(f"{module_in(path.parent)}.py").exists()
        is_ours = has_our_suite or any(read_label(word).op for word in cases)
        return list(cases.values()) if is_ours else None
    return None


def todays_cases(project: Project) -> list[ListedCase] | None:
    """Read the working tree's list, with each case once. Gives None if there is no list.

    Raises HistoryError for a line that is no id. Only a commit can tell whether it has the case.
    """
    cases = _read(project, lambda path: read_text(path) if os.path.lexists(path) else None, "")
    for case in (case for case in cases or () if not read_label(case.id).op):
        case.resolve()
    return cases


def cases_at(project: Project, commit: Commit) -> list[ListedCase] | None:
    return _read(project, lambda path: project.repository.read(commit, path), f" of {commit.name}")


def dropped_cases(project: Project, base: Commit, head: Commit) -> list[ListedCase]:
    """List the cases that a change takes off the list, which could otherwise hide a regression."""
    kept = {case.id for case in cases_at(project, head) or ()}
    cases = cases_at(project, base) or ()
    return [case._replace(is_binding=False) for case in cases if case.id not in kept]


def bound_to(project: Project, head: Commit, cases: Sequence[ListedCase]) -> list[ListedCase]:
    """Let an earlier head lack those of today's cases that it did not list itself."""
    if head.is_working_tree or head == project.repository.commit("HEAD"):
        return list(cases)
    own = {case.id for case in cases_at(project, head) or ()}
    return [x._replace(is_binding=x.id in own) for x in cases]


def matching(cases: Sequence[ListedCase], choice: Choice) -> list[ListedCase]:
    """Keep the cases with the chosen ops, formats, layouts and threads.

    Flags that ask for other cases than these, such as a shape, leave none.
    """
    others = replace(choice, ops=(), dtypes=(), layouts=(), threads=())
    if others != Choice() or any("=" in text for text in (*choice.dtypes, *choice.layouts)):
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
            return all(spell(own) in map(spell, chosen) for chosen, own, spell in parts if chosen)
        except ValueError:
            return True  # It is reported as the mistake that it may be.

    return list(filter(is_chosen, cases))
