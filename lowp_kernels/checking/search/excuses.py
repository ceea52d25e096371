"""Decides whether a failure on a searched input is the kernel's fault.

Nobody has vouched for such an input, so the reference may break on it, it may hold ties, and it may
be so ill-conditioned that every other algorithm than the reference's is far off.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lowp_kernels.accuracy.compute import FLOAT32, input_width
from lowp_kernels.accuracy.quantization import Quantization
from lowp_kernels.accuracy.rule import TOO_LARGE, ResultCheck, judge_result
from lowp_kernels.accuracy.truth import Truth
from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.checking.expectations import Expectations
from lowp_kernels.checking.reference import CannotJudgeError
from lowp_kernels.numbers.arrays import is_tensor
from lowp_kernels.numbers.formats import Array, format_of

SLACK = 3.0
"""Rounding errors line up on searched inputs, so the check's limits are this many times as wide."""
_FAR_OFF = 0.05
"""With a larger relative error, the eager reference itself has broken down."""
_HEADROOM = 8
"""If a result is within this factor of overflow, an honest kernel's partial sums may overflow."""
_NOISES = 8
"""An honest backward pass is within this many times the relative noise of the noisiest output."""
_ILL_CONDITIONED = 32
"""If an output magnifies the inputs' rounding this much, a backward pass may do so twice over."""
_PER_GROWTH = 2.0**-16
"""Values that grew n-fold may cost a relative error of n times this: 256 roundings in float32. A
chunked recurrence has that, as it subtracts long sums of log-gates from each other."""
_MOST_FOR_GROWTH = 0.02
_RESIDUE = 0.01
"""Terms that cancel may leave this share of a result's usual size: a few roundings to 16 bits."""
_STAND_IN = 1e8
"""A result that has grown this many times stands for infinity, as a mask of -1e30 does."""
_NUDGE = 1e-12
"""It is far below any format's rounding, so only a tie can show it."""
_NUDGED_RUNS = 3


def rms(x: Array) -> float:
    """Give the root mean square of the finite elements."""
    finite = x[np.isfinite(x)].astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        return math.sqrt(np.mean(finite**2)) if finite.size else 0.0


def distance(first: Array, second: Array) -> float:
    with np.errstate(all="ignore"):
        return rms(first.astype(np.float64) - second.astype(np.float64))


def _count_special(x: Array, truth: Truth) -> int:
    return int(np.count_nonzero(~np.isfinite(x.astype(np.float64)))) - truth.left_out


def _largest(x: Array) -> float:
    return float(np.max(np.abs(x), where=np.isfinite(x), initial=0))


def is_within_rounding_of_largest(
    result: ResultCheck, expected: Expectations, outputs: Mapping[str, Array]
) -> bool:
    """Say whether no error exceeds a few roundings of the result's largest element."""
    truth = expected.truths[result.name]
    if not truth.format or result.fault not in TOO_LARGE:
        return False
    error = expected.counted(outputs)[result.name].astype(np.float64) - truth.exact
    rounding = input_width(expected.narrowest_input, truth.compute)
    return _largest(error) <= _NOISES * rounding * _largest(truth.exact)


def _is_underflow(expected: Expectations, truth: Truth, got: Array) -> bool:
    """Say whether the error is that of a step among the subnormals of the inputs' format.

    A kernel's float32 state may be built from such steps in float16.
    """
    fmt = expected.narrowest_input
    smallest = 2.0 ** (fmt.min_exponent - fmt.precision + 1)
    return fmt.dtype.itemsize == 2 and distance(got, truth.exact) < smallest


class _Nudging(Widening):
    """A run in float64 that adds a tiny random number to each element of some inputs."""

    def __init__(self, seed: int, arrays: Collection[object], expected: Expectations) -> None:
        steps = Quantization(0, FLOAT32.precision)
        super().__init__(quantization=steps, reported_dtype=expected.reported_dtype)
        self._ids, self._nudges = set(map(id, arrays)), np.random.default_rng(seed)

    def decode(self, x: Any) -> Any:
        wide = super().decode(x)
        if id(x) in self._ids:
            nudges = self._nudges.uniform(-_NUDGE, _NUDGE, tuple(x.shape))
            wide += (wide.new_tensor(nudges) if is_tensor(wide) else nudges) * (1 + abs(wide))
        return wide


class Excuses:
    """Holds what the reference's outputs were like on the caller's input, to compare with."""

    def __init__(self, given: Expectations) -> None:
        floats = {name: x for name, x in given.truths.items() if x.format}
        self._sizes = {name: rms(x.exact) for name, x in floats.items()}
        self._largest = {name: _largest(x.exact) for name, x in floats.items()}
        self._with_specials = {name for name, x in floats.items() if _count_special(x.exact, x) > 0}

    def reference_breaks(self, expected: Expectations, poisoned: Collection[str] = ()) -> bool:
        """Say whether it gives new NaNs or infinities, but in arguments that were given some."""
        return any(
            _count_special(truth.eager, truth) > 0
            or _count_special(truth.exact, truth) > 0
            or _largest(truth.exact) > _STAND_IN * max(self._largest.get(name, 0), 1)
            for name, truth in expected.truths.items()
            if truth.format and name not in (*self._with_specials, *poisoned)
        )

    def _is_near_overflow(self, expected: Expectations) -> bool:
        floats = [x for x in expected.truths.values() if x.format]
        formats = [x.format for x in floats if x.format] or [format_of("float32")]
        limit = min(fmt.max_value for fmt in formats) / _HEADROOM
        judged = (x for x in floats if x.name not in self._with_specials)
        return any((np.abs(x.exact) > limit).any() for x in judged)

    def _size(self, truth: Truth) -> float:
        """Give a gradient's size as at least what it was, since its terms may now only cancel."""
        return max(rms(truth.exact), self._sizes.get(truth.name, 0) if truth.is_gradient else 0)

    def _is_residue(self, truth: Truth, got: Array) -> bool:
        """Say whether a result has vanished, as a loss over one class does, and little is left."""
        size = self._sizes.get(truth.name, 0)
        return rms(truth.exact) <= _NUDGE * size and distance(got, truth.exact) < _RESIDUE * size

    def _is_honest_error(
        self, expected: Expectations, truth: Truth, got: Array, growth: float
    ) -> bool:
        """Say whether another algorithm could be this far off, on values that the search made."""
        allowed = min(growth * _PER_GROWTH, _MOST_FOR_GROWTH)
        if truth.is_gradient:
            # A backward pass may start from rounded results, as FlashAttention's does.
            floats = [(x, self._size(x)) for x in expected.truths.values() if x.format]
            noises = [rms(x.spread.deviation) / size for x, size in floats if size]
            rounding = input_width(expected.narrowest_input, truth.compute)
            if max(noises, default=0) > _ILL_CONDITIONED * rounding:
                return True
            allowed = max(allowed, _NOISES * max(rounding / 2, *noises, 0))
        return distance(got, truth.exact) <= allowed * self._size(truth)

    def _follows_a_tie(self, expected: Expectations, name: str, arrays: Collection[object]) -> bool:
        """Say whether the reference itself would fail, had the arrays been nudged a little."""
        truth, reference = expected.truths[name], expected.reference
        for seed in range(_NUDGED_RUNS if arrays else 0):
            try:
                nudged = reference.run_wide(_Nudging(seed, arrays, expected))
            except CannotJudgeError:
                continue
            with np.errstate(all="ignore"):
                got = {name: nudged[name].astype(truth.eager.dtype)}
            if judge_result(truth, expected.counted(got)[name], SLACK).fault in TOO_LARGE:
                return True
        return False

    def apply_to(
        self,
        result: ResultCheck,
        expected: Expectations,
        outputs: Mapping[str, Array],
        changed: Collection[object],
        growth: float | None,
    ) -> bool:
        """Say whether a result's failure is excused.

        `changed` are the arrays that the search made. If it gave them other values, `growth` is
        their largest magnitude over the RMS that they had.
        """
        truth = expected.truths[result.name]
        if result.fault == "mismatch":
            return False
        if truth.format:
            # Where the exact result has vanished, what is left of eager's does not excuse a NaN.
            size = self._sizes.get(result.name, 0) if result.fault == "special" else 0
            if distance(truth.eager, truth.exact) > _FAR_OFF * max(size, rms(truth.exact)):
                return True
            if result.fault == "special":
                return growth is not None and self._is_near_overflow(expected)
            got = expected.counted(outputs)[result.name]
            if self._is_residue(truth, got) or _is_underflow(expected, truth, got):
                return True
            if growth is not None and self._is_honest_error(expected, truth, got, growth):
                return True
        return self._follows_a_tie(expected, result.name, changed)
