"""One pass of the gate's timing: a kernel of each commit, in short turns in one pair of processes.

A shared machine's speed changes from one millisecond to the next. The closer two turns are, the
more of that they share, so many short turns settle a ratio sooner than a few long ones. The
*threshold* is the least slowdown that fails, as a fraction. The lengths and counts below are
tuning choices, which trade time for precision: regression/speed.py decides what the rounds prove.
The *runners* are the old kernel's and then the new one's. Each is `running` until its kernel fails.
"""

import math
import os
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lowp_kernels.measure.measurement import Inputs, Meter
from lowp_kernels.measure.runner import KernelRunner, finish, running, start
from lowp_kernels.numbers.formats import Array
from lowp_kernels.plugin._threads import usable_cores
from lowp_kernels.regression.speed import deviation

_TURN_SECONDS = 0.0003
"""How long one kernel is timed before the other's turn. A round is one turn of each."""
_TURN_SECONDS_IF_THREADED = 0.0007
"""Longer, so that a pool's threads are awake before the timed calls."""
_MEASURED_ROUNDS = 2
"""This many rounds at each end of a pass have their outputs' error measured too."""
_FEWEST_ROUNDS = 4
_USUAL_ROUNDS = 12
"""The rounds that a pass needs before their scatter can show how precise its median is."""
_MOST_ROUNDS = 64
_PASS_SECONDS = 0.07
"""After this long, a pass ends as soon as it has the fewest rounds."""
_PRECISION = 0.35
"""A pass ends sooner once the standard error of its median is this share of the threshold."""


def _a_core() -> int | None:
    """Pick a core by chance, so that two runs at once do not always share one."""
    return random.choice(list(os.sched_getaffinity(0))) if sys.platform == "linux" else None


class _Rounds:
    """The rounds of one pass so far."""

    def __init__(self, runners: Sequence[KernelRunner]) -> None:
        self._runners, self._begin = runners, time.monotonic()
        # The order is drawn once and kept: a kernel that ran twice in a row would find its caches
        # warm. Two cores are seldom equally fast, so both kernels share one.
        self._in_turn, self._core = random.sample(runners, len(runners)), _a_core()
        is_threaded = runners[0].record.threads != 1
        self._length = _TURN_SECONDS_IF_THREADED if is_threaded else _TURN_SECONDS
        self.changes: list[float] = []
        """The logarithm of each round's new time over its old."""

    def take(self, count: int, truth: Meter | None = None) -> None:
        for _ in range(count):
            for runner in running(self._in_turn):
                runner.sample(truth, self._core, self._length)
            if len(running(self._runners)) == 2:
                old, new = (runner.record.samples[-1] for runner in self._runners)
                self.changes.append(math.log(new / old))

    def are_enough(self, threshold: float, still_to_come: int) -> bool:
        """Say whether the pass may end, counting the rounds that are `still_to_come` anyway."""
        count = len(self.changes) + still_to_come
        if len(running(self._runners)) < 2 or count >= _MOST_ROUNDS:
            return True
        if time.monotonic() > self._begin + _PASS_SECONDS:
            return count >= _FEWEST_ROUNDS
        if count < _USUAL_ROUNDS:
            return False
        # The median of n normal samples has a standard error of their deviation × √(π / 2n).
        error = deviation(np.array(self.changes)) * math.sqrt(math.pi / 2 / count)
        return error <= _PRECISION * threshold


def take_pass(
    runners: Sequence[KernelRunner],
    inputs: Inputs | Path,
    truth: Meter | None,
    threshold: float | None,
) -> Array:
    """Measure the old and the new kernel, and give the logarithm of each round's ratio of times.

    With a `threshold`, rounds are added to tell a slowdown of that size. With a truth, errors
    are recorded and guards run. With no truth, `inputs` is a file that the workers read themselves.
    """
    for runner in runners:
        runner.load()
    # What is not timed may run in both commits at once, if they do not compete for a device.
    record = runners[0].record
    is_apart = usable_cores() > 1 and record.threads == 1 and not record.gpu
    groups = [runners] if is_apart else [[runner] for runner in runners]
    for group in groups:
        start(group, inputs, truth)
    rounds = _Rounds(runners)
    measured = _MEASURED_ROUNDS if truth else 0
    rounds.take(measured, truth)
    while threshold and not rounds.are_enough(threshold, measured):
        rounds.take(2)
    rounds.take(measured, truth)
    for group in groups:
        finish(group, is_guarded=truth is not None)
    return np.array(rounds.changes)
