"""Finds the steps in one kernel's history: lasting changes of its time, error, memory or status.

A *point* is a commit or a run, and the *axis* is the points in order. `at` holds the place on the
axis of each value, `logs` are logarithms of times, and asv is the tool airspeed velocity.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

import numpy as np
import pandas as pd
from asv.step_detect import detect_steps

from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.record import FAILURES
from lowp_kernels.records.results import figures_from, numbers_in
from lowp_kernels.regression.error import result_findings
from lowp_kernels.regression.finding import show_ratio
from lowp_kernels.regression.memory import has_grown, show_growth
from lowp_kernels.regression.speed import FALSE_ALARMS, MOST_NOISE, deviation, noise_among

_RECENT = 30
"""How many of the newest points asv's detector gets one by one."""
_BLOCKS = 80
"""The older points go in as this many medians, since the detector takes 0.1 s for 1,000 points."""


@dataclass(frozen=True)
class Step:
    """A change between two places on the axis of a history."""

    topic: str
    """`speed`, `error`, `memory`, `status` or `fingerprint`."""
    effect: str
    """`worse`, `better`, or `note` where the input or the reference changed."""
    text: str
    before: int
    after: int


def _blocks(count: int) -> Array:
    """Give the edges of the blocks into which a history of `count` points is cut."""
    old = max(count - _RECENT, 0)
    size = max(math.ceil(old / _BLOCKS), 1)
    return np.concatenate([np.arange(0, old, size), np.arange(old, count + 1)])


def _proposed(logs: Array) -> list[int]:
    """Find steps with asv's detector, and move each to the best point in the blocks around it."""
    edges = _blocks(logs.size)
    medians = [sorted(logs[a:b])[(b - a) // 2] for a, b in pairwise(edges)]
    # asv weighs the noise against the values themselves, so they must not be near zero.
    heights = (np.array(medians) - min(medians) + 1).tolist()
    levels = detect_steps(heights, np.sqrt(np.diff(edges)).tolist())
    places = set()
    # A level is (first block, end block, height, ...). The best cut between two levels has the
    # least sum of distances from each point to the level on its side.
    for left, right in pairwise(levels):
        low, high = edges[right[0] - 1], edges[right[0] + 1]
        near = logs[low:high] - min(medians) + 1
        gain = np.cumsum(np.abs(near - left[2]) - np.abs(near - right[2]))[:-1]
        places.add(int(low + 1 + gain.argmin()))
    return sorted(places)


def _without_spikes(logs: Array) -> Array:
    """Replace each point by the median of it and its two neighbours."""
    padded = np.pad(logs, 1, "edge")
    return np.asarray(np.median([padded[:-2], logs, padded[2:]], axis=0))


def _jumps(logs: Array, least: float) -> set[int]:
    """Find the jumps that last. asv misses those near an end, as at the newest commit."""
    # Two spikes with one point between them leave a spike at that point, so they go in two passes.
    moves = np.diff(_without_spikes(_without_spikes(logs)))
    places = 1 + np.flatnonzero(np.abs(moves) > least)
    # A change that is reverted and then made again, as in 20, 400, 20, 400, looks like one jump
    # without its spikes. That is placed at the revert, and the other two are on either side of it.
    reverts = places[moves[places - 1] * np.diff(logs)[places - 1] < 0]
    return {*places.tolist(), *(reverts - 1).tolist(), *(reverts + 1).tolist()}


def _around_spikes(logs: Array, control: Array, least: float) -> set[int]:
    """Find both sides of each lone point that stands out by `least` more than the machine did."""
    height = logs - _without_spikes(logs)
    machine = np.nan_to_num(control - _without_spikes(control)) * np.sign(height)
    spikes = np.flatnonzero(np.abs(height) - np.maximum(machine, 0) > least)
    return {*spikes.tolist(), *(spikes + 1).tolist()}


def _best_cut(logs: Array, start: int, cut: int, end: int) -> int:
    """Find the best place between two levels at which the neighbours differ as the levels do.

    The levels are the medians of `logs[start:cut]` and `logs[cut:end]`. They must differ, and then
    some two neighbours differ in the same direction.
    """
    before, after, both = np.median(logs[start:cut]), np.median(logs[cut:end]), logs[start:end]
    cost = np.cumsum(np.abs(both - before) - np.abs(both - after))[:-1]
    agrees = np.diff(both) * (after - before) > 0
    return start + 1 + int(np.where(agrees, cost, np.inf).argmin())


def _level_changes(logs: Array, edges: Sequence[int]) -> Array:
    """Give the change of the median at each inner edge, or zero beside a stretch with no values."""
    parts = (logs[a:b][np.isfinite(logs[a:b])] for a, b in pairwise(edges))
    return np.nan_to_num(np.diff([np.median(part) if part.size else np.nan for part in parts]))


def _time_step(seconds: Array, before: int, after: int, of_levels: float, least: float) -> Step:
    """Word a step by the ratio of its two times, which are what a reader sees under it.

    If the change came gradually, that may be within the threshold. The levels' ratio is then added.
    """
    ratio = seconds[after] / seconds[before]
    text = show_ratio(ratio)
    if max(ratio, 1 / ratio) < 1 + least:
        text += f", and {show_ratio(of_levels)} over the commits around it"
    return Step("speed", "worse" if ratio > 1 else "better", text, before, after)


def time_steps(
    seconds: Array, control: Array, least: float, noise: float, kernels: int
) -> list[Step]:
    """Find the steps in time that exceed the fraction `least`, the noise, and the machine's change.

    A step parts two *levels*, the medians of the times on either side up to the next step. It lies
    between two neighbours whose own times differ in the same direction.

    `control` is the logarithm of a fixed loop's time, and `noise` the usual error of a logarithm.
    Noise and the machine together excuse at most MOST_NOISE, a factor of 2.
    The chance of a false alarm is shared among all the points of all the `kernels` in the history.
    """
    at = np.flatnonzero(seconds > 0)
    logs, control = np.log(seconds[at]), control[at]
    if logs.size < 2:
        return []
    # Nine points, roughly, are enough to show their noise. A difference has √2 times as much.
    if logs.size > 8:
        noise = max(noise, deviation(np.diff(logs)) / math.sqrt(2))
    sigmas = NormalDist().inv_cdf(1 - FALSE_ALARMS / kernels / logs.size)
    clear = math.log1p(least) + min(sigmas * noise, MOST_NOISE)
    # One run may have been disturbed, so a spike must stand out by the most that noise can do too.
    cuts = _jumps(logs, clear) | _around_spikes(logs, control, clear + MOST_NOISE)
    edges = sorted({0, *_proposed(logs), *cuts, logs.size})
    moved_to = set()
    while len(edges) > 2:
        sizes, changes = np.diff(edges), _level_changes(logs, edges)
        machine = np.maximum(np.sign(changes) * _level_changes(control, edges), 0)
        slack = machine + sigmas * noise * np.sqrt(1 / sizes[:-1] + 1 / sizes[1:])
        margins = np.abs(changes) - math.log1p(least) - np.minimum(slack, MOST_NOISE)
        disagrees = changes * np.diff(logs)[np.array(edges[1:-1]) - 1] <= 0
        if margins.min() <= 0:  # Drop the weakest step, until all that are left are clear.
            del edges[1 + int(margins.argmin())]
        elif not disagrees.any():
            return [
                _time_step(seconds, at[i - 1], at[i], math.exp(change), least)
                for i, change in zip(edges[1:-1], changes, strict=True)
            ]
        # A step whose two neighbours disagree with it is moved, but only once, so that this ends.
        elif edges[wrong := 1 + int(disagrees.argmax())] in moved_to:
            del edges[wrong]
        else:
            edges[wrong] = _best_cut(logs, *edges[wrong - 1 : wrong + 2])
            moved_to.add(edges[wrong])
    return []


def _pairs(known: Array, *columns: Array) -> Iterator[tuple[int, int]]:
    """Yield each two neighbours among the known places that differ in some column."""
    places = np.flatnonzero(known)
    differs = np.any([column[places[1:]] != column[places[:-1]] for column in columns], axis=0)
    return zip(places[:-1][differs].tolist(), places[1:][differs].tolist(), strict=True)


def error_steps(at: Array, series: Mapping[str, Array], rule: str) -> Iterator[Step]:
    """Yield the steps in error. It needs no averaging: the gate's rule judges each two neighbours.

    `series` has a column for each figure, and columns such as `NAME.max_ulp` for each result of an
    op that has several. `varies` marks a kernel whose error differs from call to call. `rule` says
    which rises count, `any` or `significant`. A rise that may be chance is not `is_shown`.
    """
    fingerprints, varies = series["fingerprint"], series["varies"]
    new_fingerprint_at = set()
    for i, j in _pairs(pd.notna(fingerprints), fingerprints):
        new_fingerprint_at.add(j)
        yield Step("fingerprint", "note", "its input or reference changed", at[i], at[j])
    named = (name.removesuffix("max_ulp") for name in series if name.endswith(".max_ulp"))
    results = [prefix for prefix in named if not np.isnan(series[f"{prefix}max_ulp"]).all()]
    for result in results or [""]:
        numbers = np.array(numbers_in(series, result), float)
        # NaN becomes -1, so that a figure that is missing on both sides is equal.
        for i, j in _pairs(~np.isnan(numbers).all(0), *np.nan_to_num(numbers, nan=-1)):
            # On other inputs a correctly rounded result has other figures, and is no worse.
            if j in new_fingerprint_at and not series["misrounded"][[i, j]].any():
                continue
            old, new = (figures_from(numbers[:, n].tolist(), varies[n]) for n in (i, j))
            for finding in result_findings(old, new, rule):
                if finding.effect in ("worse", "better") and finding.is_shown:
                    text = f"{finding.text} in {result[:-1]}" if result else finding.text
                    yield Step("error", finding.effect, text, at[i], at[j])


def memory_steps(at: Array, peaks: Array, least_peaks: Array, threshold: float) -> Iterator[Step]:
    """Yield the steps in peak memory, by the gate's rule for each two neighbours."""
    for i, j in _pairs(~np.isnan(peaks), peaks):
        if has_grown(peaks[i], least_peaks[j], threshold):
            yield Step("memory", "worse", show_growth(peaks[i], peaks[j]), at[i], at[j])
        elif has_grown(peaks[j], least_peaks[i], threshold):
            yield Step("memory", "better", show_growth(peaks[i], peaks[j]), at[i], at[j])


def status_steps(at: Array, statuses: Array) -> Iterator[Step]:
    for i, j in _pairs(np.ones(at.size, bool), statuses):
        if statuses[i] == "ok" or (statuses[j] in FAILURES and statuses[i] not in FAILURES):
            yield Step("status", "worse", f"{statuses[i]} → {statuses[j]}", at[i], at[j])
        elif statuses[j] == "ok":
            yield Step("status", "better", f"{statuses[i]} → ok", at[i], at[j])


def typical_noise(times: Sequence[Array]) -> float:
    """Estimate the error of a time's logarithm, from all kernels' moves between neighbours."""
    return noise_among(np.diff(np.log(np.array(times)), axis=1).ravel()) / math.sqrt(2)
