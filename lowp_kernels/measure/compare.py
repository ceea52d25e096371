"""Backends measured side by side."""

from collections.abc import Sequence
from datetime import UTC, datetime

from lowp_kernels.measure.contestant import ROUNDS, Judge, line_up, take_turns
from lowp_kernels.measure.label import Label
from lowp_kernels.measure.machine import describe_machine
from lowp_kernels.measure.record import Record, Run
from lowp_kernels.measure.team import Member, Team


def start_run(team: Team) -> Run:
    loaded = {m.name: m.description for m in team.players if m.problem is None}
    return Run(describe_machine(), loaded, datetime.now(UTC).isoformat(timespec="seconds"))


def compare(
    team: Team, judge: Judge, case: Label, accuracies: Sequence[str], members: Sequence[Member] = ()
) -> list[Record]:
    """With no members given, the whole team."""
    contestants = [c for m in members or team.players for c in line_up(team, m, case, accuracies)]
    if running := [contestant for contestant in contestants if contestant.ok]:
        fingerprint = judge.prepare(case.id)
        for contestant in running:
            contestant.record.fingerprint = fingerprint
            contestant.measure_copy()
        take_turns(contestants, judge.inputs(), judge, ROUNDS)
    return [contestant.record for contestant in contestants]
