"""Two commits compared: their builds, and what must hold before they duel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lowp_kernels.history.builds import Builder
from lowp_kernels.history.duel import Duel
from lowp_kernels.history.git import Commit, HistoryError
from lowp_kernels.history.project import Project, Say, Track
from lowp_kernels.history.settings import Settings
from lowp_kernels.history.side import Selection, Side, open_sides
from lowp_kernels.history.sources import check_backends
from lowp_kernels.history.verdict import Comparison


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
    ) -> None:
        """Fills `comparison`, which keeps its verdicts if this is interrupted."""
        comparison.old, comparison.new = map(str, commits)
        builds = [self.builder.build(commit) for commit in commits]
        with open_sides(self.project, builds, selection) as (old, new):
            _check_sides(comparison, old, new, named=bool(selection.backends))
            duel = Duel(old, new, selection.accuracies, settings, timed=timed)
            duel.run(comparison, self.track)
        if not comparison.problems and comparison.having("skipped") == comparison.verdicts:
            reason = comparison.verdicts[0].record.reason if comparison.verdicts else "no case"
            comparison.problems.append(f"nothing was measured: {reason}")


def _check_sides(comparison: Comparison, old: Side, new: Side, *, named: bool) -> None:
    if old.refusal and new.refusal:
        raise HistoryError(f"neither commit has these cases: {new.refusal}")
    working = {member.name for member in old.team.members if member.problem is None}
    for side in (old, new):
        name = side.build.commit.name
        if side.refusal:
            comparison.notes.append(f"{name} has none of these cases: {side.refusal}")
        for member in side.team.members:
            # One that the head has lost is a regression, unless it was asked for by name.
            is_lacking = side is new and (named or member.name not in working)
            if member.problem is not None:
                text = f"backend {member.name!r} is unavailable in {name}: {member.problem}"
                (comparison.problems if is_lacking else comparison.notes).append(text)
    for source, member in new.members:
        is_built = source in new.build.backends or member.source != source
        if member.problem is None and not is_built:
            comparison.notes.append(
                f"Backend {member.name!r} is not in these commits, so both run one copy of it."
            )


def run_gate(
    comparison: Comparison,
    names: tuple[str, str | None],
    selection: Selection,
    outputs: Sequence[Path],
    say: Say,
    track: Track,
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
    settings = project.settings.since(project.settings_at(base))
    with project.alone(say):
        gate = Gate(project, Builder(project, selection.environment, say), track)
        gate.compare(comparison, (base, head), selection, settings)
    for verdict in comparison.having("regressed"):
        spent = project.settings.accepted(verdict.record) != settings.accepted(verdict.record)
        if spent and verdict.speed and verdict.speed.outcome == "slower":
            comparison.notes.append(
                "A slowdown that the base's settings accept is not accepted again."
            )
            break
