"""The work of `lowp diff`: compares two stored runs."""

import math
from collections.abc import Mapping, Sequence

from lowp_kernels.records.machine import hardware
from lowp_kernels.records.pytest_format import follow_tests
from lowp_kernels.records.record import Record, Run
from lowp_kernels.regression import speed
from lowp_kernels.regression.finding import not_compared
from lowp_kernels.regression.settings import Settings
from lowp_kernels.regression.verdict import Comparison, Pair, pair_up, verdict_on

# `is_the_bases_fault` lets an `accept` entry in the settings excuse this finding.
_REWRITTEN = not_compared("the benchmark's code changed", is_the_bases_fault=True)


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """List how two machines differ."""
    old, new = hardware(old), hardware(new)
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return [f"{key} {old.get(key, 'unknown')} and {new.get(key, 'unknown')}" for key in keys]


def _machine_change(old: Record, new: Record) -> tuple[float, float]:
    """Give the least and the most that the machine slowed down by, as logarithms of ratios.

    `control` holds the lower and upper quartile of a fixed loop's time, taken between the samples.
    """
    if not (old.control and new.control):
        return 0.0, 0.0
    return math.log(new.control[0] / old.control[1]), math.log(new.control[1] / old.control[0])


def _is_rewritten(old: Record, new: Record) -> bool:
    """Say whether a benchmark of asv that has only a time changed its code.

    Its record has no `error`, the ULP figures, and its fingerprint is a hash of its code.
    """
    versions = {record.fingerprint for record in (old, new) if not record.error}
    return len(versions - {None}) > 1


def _speeds(pairs: Sequence[Pair], settings: Settings) -> dict[int, speed.Speed]:
    """Judge the times that can be compared, by the position of their pair.

    `least`, the smallest change that counts, is raised by `noise`. That is the machine's own change
    in the same direction, plus the *drift*: how far the cases' changes scatter around that.
    """
    timed = {
        index: (old, new, math.log(new.seconds / old.seconds), _machine_change(old, new))
        for index, (old, new) in enumerate(pairs)
        if old
        and new
        and old.seconds
        and new.seconds
        and (old.threads, old.gpu) == (new.threads, new.gpu)
        and not _is_rewritten(old, new)
    }
    unexplained = [change - sum(machine) / 2 for _, _, change, machine in timed.values()]
    drift, speeds = speed.drift(unexplained, len(timed)), {}
    for index, (old, new, change, (low, high)) in timed.items():
        noise = drift + max(high if change > 0 else -low, 0)
        least = settings.least_slowdown(new)
        speeds[index] = speed.from_stored(old, new, least, noise, len(timed))
    return speeds


def diff(old: Run, new: Run, names: tuple[str, str], settings: Settings) -> Comparison:
    """Give a verdict on each kernel and case of either run. `names` are those of their files."""
    comparison, speeds = Comparison(*names), {}
    # A pytest test that has begun to record errors has a new name, which its old record takes.
    pairs = pair_up(follow_tests(old.records, new.records), new.records)
    for name, run in zip(names, (old, new), strict=True):
        if not run.complete:
            comparison.problems.append(f"{name} is from an interrupted run: measure it again")
        comparison.problems += [f"in {name}, {problem}" for problem in run.problems]
    if not any(record.is_measured or record.failed for record in old.records):
        comparison.problems.append(f"{names[0]} has no measured case to compare with")
    if differences := _differences(old.machine, new.machine):
        comparison.notes.append(
            f"Times from different machines are not compared: {'; '.join(differences)}."
        )
    else:
        speeds = _speeds(pairs, settings)
    changed = {(a.gpu, b.gpu) for a, b in pairs if a and b and a.gpu and b.gpu and a.gpu != b.gpu}
    for before, after in sorted(changed):
        comparison.notes.append(f"Times from different GPUs are not compared: {before}; {after}.")
    for index, pair in enumerate(pairs):
        more = [_REWRITTEN] if pair[0] and pair[1] and _is_rewritten(pair[0], pair[1]) else []
        comparison.verdicts.append(verdict_on(pair, speeds.get(index), settings, more=more))
    comparison.note_unknown_errors()
    comparison.note_unknown_peaks()
    both = [(a, b) for a, b in pairs if a and b]
    is_judged = speeds or any(a.error and b.error for a, b in both)
    if not (is_judged or comparison.status or comparison.having("improved", "accepted")):
        comparison.problems.append("nothing was compared: neither an error nor a time")
    return comparison
