"""The work of `lowp bisect`: finds the commit that changed a kernel's error, memory or speed."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lowp_kernels.commits.builds import Builder, BuildError
from lowp_kernels.commits.gate import compare_commits, with_listed_cases
from lowp_kernels.commits.git import HistoryError
from lowp_kernels.commits.project import Project
from lowp_kernels.commits.selection import Selection, validate_backends
from lowp_kernels.records.record import Commit
from lowp_kernels.regression.finding import Finding
from lowp_kernels.regression.verdict import Comparison, Verdict
from lowp_kernels.support.status import say

METRICS = ("error", "memory", "speed")
"""In the order in which their changes are looked for."""


def _metric_of(finding: Finding) -> str:
    """Name the metric that a finding is about. Whether a kernel works counts as error."""
    return finding.topic if finding.topic in METRICS else "error"


def _changes(verdict: Verdict, metric: str | None) -> list[Finding]:
    """List a verdict's changes for better or worse: of one of `METRICS`, or of all.

    A verdict has a kernel's old and new record on a case. The topic `status` is whether it works.
    """
    is_still_failing = verdict.old and verdict.new and verdict.old.failed and verdict.new.failed
    return [
        finding
        for finding in verdict.findings
        if finding.effect in ("worse", "better")
        and metric in (None, _metric_of(finding))
        and not (finding.topic == "status" and is_still_failing)
    ]


def _pick(comparison: Comparison, metric: str | None) -> tuple[Verdict, Finding]:
    """Pick the change to look for: a regression before an improvement, and then by metric."""
    changes = [(v, finding) for v in comparison.verdicts for finding in _changes(v, metric)]
    if not changes:
        noisy = ", or the times were too noisy to tell" if comparison.having("inconclusive") else ""
        what = metric or "error, memory or speed"
        raise HistoryError(f"no change of {what} from {comparison.old} to {comparison.new}{noisy}")
    return min(
        changes, key=lambda pair: (pair[1].effect != "worse", METRICS.index(_metric_of(pair[1])))
    )


def _has_changed(verdict: Verdict, whole: Verdict, sought: Finding) -> bool | None:
    """Say whether a commit has the change of `whole`, the range's verdict, or None if unknown."""
    if verdict.outcome == "not compared":
        return None
    if sought.topic == "speed":
        assert whole.speed
        # Halfway between the two ends is where noise is least likely to mislead.
        share = verdict.speed and math.log(verdict.speed.ratio) / math.log(whole.speed.ratio)
        return None if share is None else share > 0.5
    if sought.topic == "memory" and not (verdict.new and verdict.new.peak_bytes is not None):
        return None
    if sought.topic != "status" and not (verdict.new and verdict.new.error):
        return None
    return any((f.topic, f.effect) == (sought.topic, sought.effect) for f in verdict.findings)


def search(count: int, has_changed: Callable[[int], bool | None]) -> range:
    """Find the places where a change may first be, given that the last of `count` has it.

    `has_changed` gives None for a place that cannot be measured, which may leave several.
    """
    clean, changed = -1, count - 1
    skipped = set()
    while untried := [i for i in range(clean + 1, changed) if i not in skipped]:
        middle = untried[len(untried) // 2]
        answer = has_changed(middle)
        if answer is None:
            skipped.add(middle)
        elif answer:
            changed = middle
        else:
            clean = middle
    return range(clean + 1, changed + 1)


def bisect(
    names: tuple[str, str], selection: Selection, metric: str | None
) -> tuple[list[Commit], Comparison]:
    """Find the commit, with any unmeasurable ones just before it, and the change that they make."""
    project = Project(Path.cwd())
    start, end = map(project.repository.commit, names)
    project.repository.require_ancestor(start, end)
    commits = project.repository.line(start, end)
    if not commits:
        raise HistoryError(f"both ends are {start}: give an older commit first")
    validate_backends(project, selection.backends, [start, end])
    settings = replace(project.settings, accept=())  # A change that the gate accepts counts too.

    with Builder.locking(project, selection.environment) as builder:

        def compare(old: Commit, new: Commit) -> Comparison:
            comparison = Comparison("", "")
            compare_commits(comparison, builder, (old, new), selection, settings)
            return comparison

        selection = with_listed_cases(project, selection, (start, end))
        selection = replace(selection, is_timed=metric in (None, "speed"))
        ends = compare(start, end)
        # A gap, which is something left uncompared, is fatal unless there is a regression to seek.
        if not (ends.is_whole or ends.having("regressed")):
            raise HistoryError(ends.gaps[0])
        whole, sought = _pick(ends, metric)
        record = whole.record
        timed = sought.topic == "speed"
        say(f"looking for {sought.text}, in {record.kernel} on {record.case.id}")
        # Measure only this case from now on. But if the change is that it came or went, keep the
        # selection: a case that is asked for by its id runs even where the catalogue lacks it.
        if whole.old and whole.new:
            selection = selection.of_one_case(record)
        selection = replace(selection, is_timed=timed)

        def sought_verdicts(comparison: Comparison) -> list[Verdict]:
            key = record.case, record.kernel
            return [v for v in comparison.verdicts if (v.record.case, v.record.kernel) == key]

        def has_changed(index: int) -> bool | None:
            try:
                verdicts = sought_verdicts(compare(start, commits[index]))
            except BuildError as error:
                say(f"skipped: {error}")
                return None
            answer = _has_changed(verdicts[0], whole, sought) if verdicts else None
            words = {True: "changed", False: "as before", None: "cannot be measured"}
            say(f"{commits[index]}: {words[answer]}")
            return answer

        suspects = search(len(commits), has_changed)
        before, after = [start, *commits][suspects[0]], commits[suspects[-1]]
        step = ends if (before, after) == (start, end) else compare(before, after)
    step.verdicts = sought_verdicts(step)
    if not any(_changes(verdict, _metric_of(sought)) for verdict in step.verdicts):
        step.notes.append("Alone it makes no clear change: the whole may be many small steps.")
    return [commits[index] for index in suspects], step
