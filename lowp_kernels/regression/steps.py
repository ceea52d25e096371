"""Finds the steps in one kernel's history: lasting changes of its time, error or status.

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
from lowp_kernels.regression.speed import FALSE_ALARMS, MOST_NOISE, deviation, noise_among

_RECENT = 30
"""How many of the newest points asv's detector gets one by one."""
_BLOCKS = 80
"""The older points go in as this many medians, since the detector takes 0.1 s for 1,000 points."""


@dataclass(frozen=True)
class Step:
    """A change between two places on the axis of a history."""

    topic: str
    """`speed`, `error`, `status` or `fingerprint`."""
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


def _jumps(logs: Array, least: float) -> list[int]:
    """Find the jumps between neighbours. asv misses those near an end, as at the newest commit."""
    padded = np.pad(logs, 1, "edge")
    without_spikes = np.median([padded[:-2], logs, padded[2:]], axis=0)
    return (1 + np.flatnonzero(np.abs(np.diff(without_spikes)) > least)).tolist()


def _level_changes(logs: Array, edges: Sequence[int]) -> Array:
    """Give the change of the median at each inner edge, or zero beside a stretch with no values."""
    parts = (logs[a:b][np.isfinite(logs[a:b])] for a, b in pairwise(edges))
    return np.nan_to_num(np.diff([np.median(part) if part.size else np.nan for part in parts]))


def time_steps(
    seconds: Array, control: Array, least: float, noise: float, kernels: int
) -> list[Step]:
    """Find the steps in time that exceed the fraction `least`, the noise, and the machine's change.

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
    jumps = _jumps(logs, math.log1p(least) + min(sigmas * noise, MOST_NOISE))
    edges = [0, *sorted({*_proposed(logs), *jumps}), logs.size]
    while True:  # Drop the weakest step, until all that are left are clear.
        sizes, changes = np.diff(edges), _level_changes(logs, edges)
        machine = np.maximum(np.sign(changes) * _level_changes(control, edges), 0)
        slack = machine + sigmas * noise * np.sqrt(1 / sizes[:-1] + 1 / sizes[1:])
        margins = np.abs(changes) - math.log1p(least) - np.minimum(slack, MOST_NOISE)
        if not margins.size or margins.min() > 0:
            break
        del edges[1 + int(margins.argmin())]
    return [
        Step("speed", "worse" if x > 0 else "better", show_ratio(math.exp(x)), at[i - 1], at[i])
        for i, x in zip(edges[1:], changes, strict=False)
    ]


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


def status_steps(at: Array, statuses: Array) -> Iterator[Step]:
    for i, j in _pairs(np.ones(at.size, bool), statuses):
        if statuses[i] == "ok" or (statuses[j] in FAILURES and statuses[i] not in FAILURES):
            yield Step("status", "worse", f"{statuses[i]} → {statuses[j]}", at[i], at[j])
        elif statuses[j] == "ok":
            yield Step("status", "better", f"{statuses[i]} → ok", at[i], at[j])


def typical_noise(times: Sequence[Array]) -> float:
    """Estimate the error of a time's logarithm, from all kernels' moves between neighbours."""
    return noise_among(np.diff(np.log(np.array(times)), axis=1).ravel()) / math.sqrt(2)
