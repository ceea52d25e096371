"""Two commits compared: their builds, and what must hold before they are measured."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowp_kernels.commits.builds import Builder, BuildError
from lowp_kernels.commits.commit_workers import CommitWorkers, start_commits
from lowp_kernels.commits.comparison import CommitComparison
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, check_backends, listed_at
from lowp_kernels.records.record import Commit, Run, nothing_measured
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison


def _check_cases(comparison: Comparison, sides: Sequence[CommitWorkers], *, is_suite: bool) -> None:
    old, new = sides
    for side in (side for side in sides if side.refusal):
        share = "lacks some" if side.cases else "has none"
        comparison.notes.append(f"{side.commit.name} {share} of these cases: {side.refusal}")
    # A suite may list a case for other commits, but one that was typed is meant for these.
    is_mistake = old.refusal and old.refusal == new.refusal and not is_suite
    if is_mistake or not (old.cases or new.cases):
        raise HistoryError(f"neither commit has these cases: {new.refusal}")


def _check_backends(
    comparison: Comparison, sides: Sequence[CommitWorkers], needed: Sequence[str], *, named: bool
) -> None:
    """If `needed` has any backend, the others may be unavailable in both commits."""
    (old, new), notes = sides, comparison.notes
    if new.left_out and not new.backends:
        raise BuildError(new.left_out[0])
    working = {backend.name for backend in old.backends if backend.problem is None}
    notes += old.left_out
    comparison.problems += new.left_out
    for side in sides:
        for source, backend in side.with_sources:
            # One that the head has lost is a regression, unless it was asked for by name.
            is_lacking = side is new and (named or backend.name not in working)
            is_lacking &= source.name in needed or not needed
            if backend.problem is not None:
                text = backend.unavailable(f" in {side.commit.name}")
                (comparison.problems if is_lacking else notes).append(text)
            elif source.origin == "today":
                notes.append(f"{side.commit.name} ran today's backend {backend.name!r}.")
    if not any(map(new.runs_commit, new.backends)):
        new.refuse_unrelated()
    for name in (x.name for x in new.backends if not (x.problem or new.runs_commit(x))):
        notes.append(f"Backend {name!r} is not in these commits, so both run one copy of it.")


def compare_commits(
    comparison: Comparison,
    builder: Builder,
    commits: tuple[Commit, Commit],
    selection: Selection,
    settings: Settings,
) -> list[Run]:
    """Fills `comparison`, which keeps its verdicts if this is interrupted.

    Returns what can be stored of each commit.
    """
    comparison.old, comparison.new = map(str, commits)
    is_suite = selection.kernels is not None
    # A suite may list a backend for other machines, as one that needs a GPU.
    needed = listed_at(builder.project, commits[1]) if is_suite else ()
    with start_commits(builder, commits, selection) as sides:
        _check_cases(comparison, sides, is_suite=is_suite)
        _check_backends(comparison, sides, needed, named=bool(selection.backends) and not is_suite)
        measuring = CommitComparison(sides, selection, settings)
        measuring.run(comparison)
    if not comparison.problems and comparison.having("skipped") == comparison.verdicts:
        comparison.problems.append(nothing_measured(v.record for v in comparison.verdicts))
    return list(map(measuring.measured, sides))


def run_gate(
    comparison: Comparison,
    names: tuple[str, str | None],
    selection: Selection,
    outputs: Sequence[Path],
    budget: float | None,
) -> None:
    """With no second name, the head is the working tree."""
    project = Project(Path.cwd())
    base, tree = project.repository.commit(names[0]), project.working_tree(*outputs)
    head = tree if names[1] is None else project.repository.commit(names[1])
    if edited := project.repository.edited_submodules():
        text = f"Uncommitted changes in the submodule {edited[0]} cannot be measured"
        if names[1] is None:
            raise HistoryError(f"{text}: commit them there, or name a head")
        comparison.notes.append(f"{text}.")
    if tree.is_working_tree and head == project.repository.commit("HEAD"):
        comparison.notes.append("Uncommitted changes were not measured: name no head to have them.")
    if base == head:
        comparison.notes.append("Both sides are the same commit.")
    check_backends(project, selection.backends, [base, head])
    settings = project.settings_since(base)
    if budget is not None:
        settings = replace(settings, budget_seconds=budget)
    with Builder.locking(project, selection.environment) as builder:
        compare_commits(comparison, builder, (base, head), selection, settings)
    slower = (
        v.record for v in comparison.having("regressed") if v.speed and v.speed.outcome == "slower"
    )
    if any(project.settings.accepted(record) != settings.accepted(record) for record in slower):
        comparison.notes.append("A slowdown that the base's settings accept is not accepted again.")
