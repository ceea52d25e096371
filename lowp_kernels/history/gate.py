"""Two commits compared: their builds, and what must hold before they duel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lowp_kernels.history.builds import Builder
from lowp_kernels.history.duel import Duel
from lowp_kernels.history.git import Commit, HistoryError
from lowp_kernels.history.project import Project, Say, Track
from lowp_kernels.history.settings import Settings
from lowp_kernels.history.side import Selection, Side, backends_of, check_backends, open_sides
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
        backends = backends_of(self.project, selection, builds)
        with open_sides(self.project, builds, selection, backends) as (old, new):
            duel = Duel(old, new, selection.accuracies, settings, timed=timed)
            _check_sides(comparison, old, new, named=bool(selection.backends))
            duel.run(comparison, self.track)
        if not comparison.problems and comparison.having("skipped") == comparison.verdicts:
            reason = comparison.verdicts[0].record.reason if comparison.verdicts else "no case"
            comparison.problems.append(f"nothing was measured: {reason}")


def _check_sides(comparison: Comparison, old: Side, new: Side, *, named: bool) -> None:
    if old.refusal and new.refusal:
        raise HistoryError(f"neither commit has these cases: {new.refusal}")
    for side in (old, new):
        name = side.build.commit.name
        if side.refusal:
            comparison.notes.append(f"{name} has none of these cases: {side.refusal}")
        for member, before in zip(side.team.members, old.team.members, strict=True):
            # One that the head has lost is a regression, unless it was asked for by name.
            is_lacking = side is new and (named or before.problem is not None)
            if member.problem is not None:
                text = f"backend {member.name!r} is unavailable in {name}: {member.problem}"
                (comparison.problems if is_lacking else comparison.notes).append(text)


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
    if tree.is_working_tree and head == project.repository.commit("HEAD"):
        comparison.notes.append("Uncommitted changes were not measured: name no head to have them.")
    if base == head:
        comparison.notes.append("Both sides are the same commit.")
    check_backends(project, selection, [base, head])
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
