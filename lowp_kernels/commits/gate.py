"""Two commits compared: their builds, and what must hold before they are measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lowp_kernels.commits.builds import Builder, BuildError, choose_environment
from lowp_kernels.commits.commit_workers import CommitWorkers, start_commits, unrelated_error
from lowp_kernels.commits.comparison import CommitComparison
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project, Say, Track
from lowp_kernels.commits.selection import Selection
from lowp_kernels.commits.sources import check_backends, listed_at
from lowp_kernels.records.record import Commit, Run, nothing_measured
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison


@dataclass(frozen=True)
class Gate:
    """Use it while the project is locked."""

    project: Project
    builder: Builder
    track: Track

    def compare(
        self,
        comparison: Comparison,
        commits: tuple[Commit, Commit],
        selection: Selection,
        settings: Settings,
        *,
        timed: bool = True,
    ) -> tuple[Run, Run]:
        """Fills `comparison`, which keeps its verdicts if this is interrupted.

        Returns what can be stored of each commit.
        """
        comparison.old, comparison.new = map(str, commits)
        builds = [self.builder.build(commit) for commit in commits]
        with start_commits(self.project, builds, selection) as (old, new):
            _check_cases(comparison, old, new, selection)
            is_suite = selection.kernels is not None
            # A suite may list a backend for other machines, as one that needs a GPU.
            needed = listed_at(self.project, commits[1]) if is_suite else ()
            named = bool(selection.backends) and not is_suite
            _check_backends(comparison, old, new, needed, named=named)
            measuring = CommitComparison(old, new, selection, settings, timed=timed)
            measuring.run(comparison, self.track)
        if not comparison.problems and comparison.having("skipped") == comparison.verdicts:
            comparison.problems.append(nothing_measured(v.record for v in comparison.verdicts))
        return measuring.measured(old), measuring.measured(new)


def _check_cases(
    comparison: Comparison, old: CommitWorkers, new: CommitWorkers, selection: Selection
) -> None:
    if not (old.cases or new.cases):
        raise HistoryError(f"neither commit has these cases: {new.refusal}")
    for side in (old, new):
        if side.refusal:
            share = "lacks some" if side.cases else "has none"
            comparison.notes.append(
                f"{side.build.commit.name} {share} of these cases: {side.refusal}"
            )
    # A suite may list a case for other commits, but one that was typed is meant for these.
    if old.refusal and old.refusal == new.refusal and selection.kernels is None:
        raise HistoryError(f"neither commit has these cases: {new.refusal}")


def _check_backends(
    comparison: Comparison,
    old: CommitWorkers,
    new: CommitWorkers,
    needed: Sequence[str],
    *,
    named: bool,
) -> None:
    """If `needed` has any backend, the others may be unavailable in both commits."""
    if new.left_out and not new.workers.backends:
        raise BuildError(new.left_out[0])
    working = {backend.name for backend in old.workers.backends if backend.problem is None}
    comparison.notes += old.left_out
    comparison.problems += new.left_out
    for side in (old, new):
        name = side.build.commit.name
        for source, backend in side.backends:
            # One that the head has lost is a regression, unless it was asked for by name.
            is_lacking = side is new and (named or backend.name not in working)
            is_lacking &= source.name in needed or not needed
            if backend.problem is not None:
                text = f"backend {backend.name!r} is unavailable in {name}: {backend.problem}"
                (comparison.problems if is_lacking else comparison.notes).append(text)
            elif source.origin == "today":
                comparison.notes.append(f"{name} ran today's backend {backend.name!r}.")
    if new.unrelated and not any(map(new.runs_commit, new.workers.backends)):
        raise unrelated_error(new.unrelated[0])
    for backend in new.workers.backends:
        if backend.problem is None and not new.runs_commit(backend):
            comparison.notes.append(
                f"Backend {backend.name!r} is not in these commits, so both run one copy of it."
            )


def settings_between(project: Project, base: Commit) -> Settings:
    """The working tree's, less the slowdowns that the base had accepted already."""
    return project.settings.since(project.settings_at(base))


def run_gate(
    comparison: Comparison,
    names: tuple[str, str | None],
    selection: Selection,
    outputs: Sequence[Path],
    say: Say,
    track: Track,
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
    settings = settings_between(project, base)
    if budget is not None:
        settings = replace(settings, budget_seconds=budget)
    environment = choose_environment(project, selection.environment, say)
    with project.alone(say):
        gate = Gate(project, Builder(project, environment, say), track)
        gate.compare(comparison, (base, head), selection, settings)
    for verdict in comparison.having("regressed"):
        spent = project.settings.accepted(verdict.record) != settings.accepted(verdict.record)
        if spent and verdict.speed and verdict.speed.outcome == "slower":
            comparison.notes.append(
                "A slowdown that the base's settings accept is not accepted again."
            )
            break
