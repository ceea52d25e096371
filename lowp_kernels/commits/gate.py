"""The gate: it builds a base and a head commit, has their kernels measured, and gives verdicts.

It fills in a `Comparison`, where a *note* only informs and a *problem* stops the gate from passing.
*Today's* backends, settings and list of cases are the working tree's, whichever commits are
compared. A backend's `supplier` is `today` where such a copy stands in for one that a commit lacks.
The *suite* is the project's benchmarks for asv, and is set only under `asv continuous`.
A backend's own `problem` is why it failed, and `is_declined` says that it chose not to load.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowp_kernels.commits.builds import Builder, BuildError
from lowp_kernels.commits.case_list import bound_to, dropped_cases, todays_cases
from lowp_kernels.commits.commit_workers import CommitWorkers, start_commits
from lowp_kernels.commits.comparison import CommitComparison
from lowp_kernels.commits.gated_tests.files import normal
from lowp_kernels.commits.gated_tests.ids import is_within, no_call_at
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.plan import Plan
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, listed_at, validate_backends
from lowp_kernels.records.record import Commit, Run, nothing_measured
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison, reason_to_accept


def _report_left_out(comparison: Comparison, old: CommitWorkers, new: CommitWorkers) -> None:
    """Report today's backends that cannot run on a commit from before they existed."""
    if new.left_out and not new.backends:
        raise BuildError(new.why_left_out(new.left_out[0][1]))
    comparison.problems += [new.why_left_out(backend) for _, backend in new.left_out]
    added = {source.name for source, _ in new.with_sources if source.supplier == "commit"}
    for source, backend in old.left_out:
        # A new backend needs only a note. One with no `problem` was left out for using nothing of
        # the base. One that failed is new if the head has it, unless it crashed or timed out.
        is_new = not backend.problem or (source.name in added and not backend.was_cut_short)
        (comparison.notes if is_new else comparison.problems).append(old.why_left_out(backend))


def _report_unavailable(
    comparison: Comparison, sides: Sequence[CommitWorkers], project: Project, selection: Selection
) -> None:
    """Report backends that do not load: the base's as notes, and the head's mostly as problems."""
    old, new = sides
    comparison.notes += old.problems(f" in {old.commit.name}")
    working = {backend.name for backend in old.backends if not backend.problem}
    is_named = bool(selection.backends) and selection.suite is None
    required = listed_at(project, new.commit)  # The backends that the head's settings list.
    # A backend that asv's suite has and the settings leave out may be for other machines.
    optional = {name for _, name, _ in selection.suite or () if required and name not in required}
    for backend in (backend for backend in new.backends if backend.problem):
        # If it worked in the base, its kernels' verdicts fail, so a note is enough, unless the user
        # chose the backends by name.
        is_lost = backend.name in working and not is_named
        is_excused = backend.is_declined and new.source_of(backend).name in optional
        text = backend.unavailable(f" in {new.commit.name}")
        (comparison.notes if is_lost or is_excused else comparison.problems).append(text)


def _report_shared_code(comparison: Comparison, old: CommitWorkers, new: CommitWorkers) -> None:
    """Note each backend that a commit does not supply. Refuse if none depends on the head."""
    notes = comparison.notes
    for side in (old, new):
        names = (x.name for source, x in side.with_sources if source.supplier == "today")
        notes += [f"{side.commit.name} ran today's backend {name!r}." for name in names]
    if not any(map(new.runs_commit, new.backends)):
        new.refuse_unrelated()
    for name in (x.name for x in new.backends if not (x.problem or new.runs_commit(x))):
        notes.append(f"Backend {name!r} is not in these commits, so both run one copy of it.")


def _note_spent_entries(comparison: Comparison, today: Settings) -> None:
    """Explain a failure that the setting `accept` would excuse, had the base not had that entry."""
    blocking = ((v.record, x) for v in comparison.verdicts for x in v.findings if x.blocks)
    if any(reason_to_accept(today, record, finding) for record, finding in blocking):
        comparison.notes.append(
            "What the base's settings accept is not accepted again: an entry serves for one change."
        )


def _idle_places(project: Project, comparison: Comparison) -> list[str]:
    """List the entries of the setting `tests` that have no verdict, as a misspelt test's id."""
    cases = [verdict.record.case.id for verdict in comparison.verdicts if verdict.record.test]
    places = map(normal, project.settings.tests)
    return [x for x in places if not any(is_within(c, x) or is_within(x, c) for c in cases)]


def compare_commits(
    comparison: Comparison,
    builder: Builder,
    commits: tuple[Commit, Commit],
    selection: Selection,
    settings: Settings,
) -> list[Run]:
    """Measure both commits into `comparison`, and return the records to store for each.

    Even if this is interrupted, `comparison` has a verdict for all that was planned.
    """
    comparison.old, comparison.new = map(str, commits)
    with start_commits(builder, commits, selection) as sides:
        _report_left_out(comparison, *sides)
        _report_unavailable(comparison, sides, builder.project, selection)
        _report_shared_code(comparison, *sides)
        plan = Plan(sides, selection, comparison)
        plan.make()
        measuring = CommitComparison(plan, settings)
        try:
            comparison.notes += measuring.run()
            plan.note_idle_cases()
        finally:
            comparison.verdicts = plan.verdicts(settings)
    comparison.note_unknown_peaks()
    if not comparison.problems and comparison.having("skipped") == comparison.verdicts:
        comparison.problems.append(nothing_measured(v.record for v in comparison.verdicts))
    if selection.is_whole:
        comparison.problems += map(no_call_at, _idle_places(builder.project, comparison))
    _note_spent_entries(comparison, builder.project.settings)
    return list(map(measuring.measured, sides))


def with_listed_cases(
    project: Project, selection: Selection, commits: tuple[Commit, Commit]
) -> Selection:
    """Add to a selection the cases of today's list, and those that the change takes off it."""
    today = todays_cases(project)
    bound = None if today is None else bound_to(project, commits[1], today)
    return selection.with_list(bound, dropped_cases(project, *commits))


def settings_for(comparison: Comparison, project: Project, base: Commit) -> Settings:
    """Give today's settings, as they apply to a change from this base."""
    try:
        return project.settings.since(project.settings_at(base))
    except HistoryError as error:
        comparison.problems.append(str(error))
        return project.settings.since(Settings())


def run_gate(
    comparison: Comparison,
    names: tuple[str, str | None],
    selection: Selection,
    outputs: Sequence[Path],
    budget: float | None,
) -> None:
    """Compare the base and head of these names. With no second name, the working tree is head."""
    project = Project(Path.cwd())
    base = project.repository.commit(names[0])
    tree = project.working_tree(*outputs)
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
    validate_backends(project, selection.backends, [base, head])
    selection = with_listed_cases(project, selection, (base, head))
    settings = settings_for(comparison, project, base)
    if budget is not None:
        settings = replace(settings, budget_seconds=budget)
    with Builder.locking(project, selection.environment) as builder:
        compare_commits(comparison, builder, (base, head), selection, settings)
