"""*Probe* a comparison that passed: call it again with one side spoiled, and see if it objects.

We cannot tell which side is the kernel's, so each is spoiled in turn, and the worse answer counts.
A *gain* of 0.05 multiplies a side by 1.05 or 0.95, and rounds it to its format again.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytest

from lowp_kernels.integrations.tolerances.comparer import Comparer, NotExaminedError
from lowp_kernels.integrations.tolerances.distance import Distance
from lowp_kernels.integrations.tolerances.isolation import State
from lowp_kernels.integrations.tolerances.operands import (
    Arguments,
    Pair,
    Side,
    last_row,
    library_of,
    replaced,
    rounded_like,
    widened,
)
from lowp_kernels.numbers.arrays import is_array, is_tensor
from lowp_kernels.numbers.trees import leaves

_STEPS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8
_GAINS = [*(float(f"{step}e{power}") for power in range(-16, 0) for step in _STEPS), 1.0]
"""The gains to try, in rising order. The first is about half a ULP of float64."""
_SAMPLE = 2048
"""An elementwise comparer is probed on about so many elements, which cost little more than one."""
_ABSURD = 1e15
"""An error that no tolerance is meant to pass. Its square still fits in float32."""

Fault = Callable[[Any], Any]
"""Spoils an array that has been widened, and returns the result as a new one."""


@dataclass
class Blindness:
    """The worst that probes have found at one line."""

    sensitivity: float = 0.0
    """The smallest gain that fails, or inf if there is none."""
    passes_zeros: bool = False
    passes_wrong_last_row: bool = False
    cannot_fail: bool = False


def _filled(value: float, x: Any) -> Any:
    """Replace each finite element. A kernel's masks and overflows often survive its faults."""
    xp = library_of(x)
    return xp.where(xp.isfinite(x), value, x)


def _last_row_filled(value: float, x: Any) -> Any:
    x = x.clone() if is_tensor(x) else x.copy()
    last_row(x)[...] = library_of(x).full_like(last_row(x), value)
    return x


def _first_failing(fails: Callable[[float], bool], start: int, hints: Iterable[int]) -> int:
    """Find the place in `_GAINS` of the first gain from `start` that fails. Try `hints` first."""
    stop = len(_GAINS)
    for place in hints:
        if start <= place < stop:
            start, stop = (start, place) if fails(_GAINS[place]) else (place + 1, stop)
    return bisect_left(_GAINS, True, start, stop, key=fails)


def truth_of(result: object) -> bool | None:
    """Read a comparer's result as yes or no, or give None if it is neither."""
    if isinstance(result, bool):
        return result
    is_boolean = is_array(result) and str(getattr(result, "dtype", "")).endswith("bool")
    return bool(result.all()) if is_boolean else None  # type: ignore[attr-defined]


def _copied(tree: Any) -> Any:
    """Copy the arrays. A list with none stays itself, so that `State` sees it grow."""
    if not next(leaves(tree, ""), None):
        return tree
    if type(tree) in (list, tuple):
        return type(tree)(map(_copied, tree))
    if type(tree) is dict:
        return {key: _copied(x) for key, x in tree.items()}
    if is_tensor(tree):
        return tree.detach().clone()
    return tree.copy() if isinstance(tree, np.ndarray) else tree


def _sample(side: Side, distance: Distance) -> Side:
    """Take evenly spread elements, the largest, the farthest off, and the last row's largest."""
    flat, row = side.array.reshape(-1), abs(widened(last_row(side.array)))
    in_last_row = len(flat) - len(row) + int(library_of(row).nan_to_num(row, posinf=0).argmax())
    spread = np.arange(0, len(flat), len(flat) // _SAMPLE | 1)
    array = flat[np.append(spread, [distance.peak_at, distance.gap_at, in_last_row])]
    return Side(side.path, array, array, side.precision)


class Prober:
    """The probes of one pair in one call. `is_result_used` is False if the test drops it."""

    def __init__(
        self,
        comparer: Comparer,
        arguments: Arguments,
        pair: Pair,
        distance: Distance,
        is_result_used: bool,
    ) -> None:
        self._comparer, self._distance, self._is_result_used = comparer, distance, is_result_used
        self._state = None
        self._has_kept_state = self._has_returned_value = False
        if comparer.is_elementwise:
            pair, arguments = self._reduced(pair, arguments)
        else:
            self._state = State(comparer.function, arguments.values())
        self._arguments, self._pair = arguments, pair
        # A large array gets no float64 copy. Its smallest gains are then a ULP less precise.
        to_double = math.prod(pair.first.array.shape) <= 2 * _SAMPLE
        self._sides = [(x, widened(x.array, to_double=to_double)) for x in pair if x.precision]

    def _reduced(self, pair: Pair, arguments: Arguments) -> tuple[Pair, Arguments]:
        """Leave out the other pairs, and most of a large pair, as they pass in any case."""
        pair = Pair(*(Side(x.path[:1], x.given, x.array, x.precision) for x in pair))
        others = (x for key, x in arguments.items() if (key,) not in (y.path for y in pair))
        shape = pair.first.array.shape
        is_large = math.prod(shape) > 2 * _SAMPLE and shape == pair.second.array.shape
        if is_large and not any(getattr(x, "ndim", 0) for x in others):
            pair = Pair(*(_sample(side, self._distance) for side in pair))
        return pair, arguments | {side.path[0]: side.given for side in pair}

    def _accepts(self, arguments: Arguments) -> bool:
        if self._state:  # A project's function may write to its operands.
            arguments = _copied(arguments)
        args = [x for key, x in arguments.items() if isinstance(key, int)]
        kwargs = {key: x for key, x in arguments.items() if isinstance(key, str)}
        try:
            result = self._comparer.function(*args, **kwargs)
        except (AssertionError, pytest.fail.Exception):
            return False
        except (NotExaminedError, KeyboardInterrupt):
            raise
        except BaseException as error:
            raise NotExaminedError(f"it raises {type(error).__name__}, not an assertion") from None
        finally:
            if self._state:
                self._has_kept_state |= self._state.restore()
        if not self._is_result_used:
            return True
        truth = truth_of(result)
        self._has_returned_value |= truth is None and result is not None
        return truth is not False

    def _passes_on(self, side: Side, wide: Any, fault: Fault) -> bool:
        spoiled = side.like_given(rounded_like(fault(wide), side.array))
        return self._accepts(replaced(self._arguments, side.path, spoiled))

    def _passes(self, fault: Fault) -> bool:
        return any(self._passes_on(*side, fault) for side in self._sides)

    def _sensitivity(self, at_least: float, guess: float) -> float:
        """Find the smallest gain that fails on both sides and in both directions."""
        place = bisect_left(_GAINS, max(at_least, self._pair.precision.eps / 4))

        def fails(side: tuple[Side, Any], sign: int, gain: float) -> bool:
            return not self._passes_on(*side, lambda x: x * (1 + sign * gain))

        likely = bisect_left(_GAINS, guess)
        for side in self._sides:
            for sign in (1, -1):
                is_fresh = not at_least and place < likely
                hints = (likely - 1, likely, place) if is_fresh else (place, place + 1)
                place = _first_failing(partial(fails, side, sign), place, hints)
        return _GAINS[place] if place < len(_GAINS) else math.inf

    def _cannot_fail(self) -> bool:
        absurd = min(max(_ABSURD, 4 * self._distance.peak), self._pair.precision.largest)
        faults = partial(_filled, absurd), partial(_filled, -absurd)
        if not all(self._passes_on(*side, fault) for side in self._sides for fault in faults):
            return False
        if self._has_returned_value:
            raise NotExaminedError("it returns a value, which the test judges")
        if self._has_kept_state:
            raise NotExaminedError("it records its failures, and raises none")
        return True

    def worsen(self, known: Blindness, guess: float) -> Blindness:
        """Add this call to what is known of its line. Only what could be worse is probed.

        `guess` is a likely sensitivity. It saves probes if it is right, and changes no answer.
        """
        distance, is_own = self._distance, not self._comparer.is_elementwise
        if is_own and not self._passes_on(*self._sides[0], lambda x: x):
            raise NotExaminedError("it fails when it is repeated")
        found = Blindness(**vars(known))
        if distance.has_zero_side:
            # Zeros are right here, and no gain changes them. Ones stand for a plainly wrong result.
            if not self._passes(partial(_filled, 1.0)):
                return found
            found.sensitivity, found.passes_zeros = math.inf, True
        found.sensitivity = self._sensitivity(found.sensitivity, guess)
        # An elementwise comparer that fails a smaller loss fails zeros too.
        if not found.passes_zeros and (is_own or found.sensitivity == math.inf):
            found.passes_zeros = self._passes(partial(_filled, 0.0))
        if found.passes_zeros and not found.cannot_fail:
            found.cannot_fail = self._cannot_fail()
        if not found.passes_wrong_last_row:
            # A last row whose values are all but zero may be meant to be, so there zeros are right.
            is_zero = distance.last_row_peak <= max(
                distance.largest_gap, self._pair.precision.eps * distance.peak
            )
            wrong = (distance.peak or 1.0) if is_zero else 0.0
            found.passes_wrong_last_row = self._passes(partial(_last_row_filled, wrong))
        return found
