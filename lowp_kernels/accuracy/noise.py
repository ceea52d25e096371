"""The estimate of rounding noise: how far each exact value moves when the inputs move a little.

The reference is run again on inputs that are moved at random within their own rounding. An element
whose terms cancel then moves by many of its ULPs, and an honest kernel may be off by as many.
A *jump* is a discontinuity that a move crosses. The numbers of runs are rough choices.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from lowp_kernels.accuracy.codes import CodeRange
from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.numbers.bfloat16 import store_magnitudes, widened
from lowp_kernels.numbers.formats import Array

MovedRun = Callable[[int, float], Mapping[str, Array]]
"""From a seed and the width in ULPs that inputs move within, the exact results on such inputs."""

USUAL_RUNS = 8
FEW_RUNS = 3
"""A gross error is believed after this many runs."""
_REFINING_RUNS = 24
_REFINING_ULPS = 4.0
"""Refining runs move the inputs further, so that they cross jumps such as a ReLU's."""
_JUMP_UNITS = 8.0
"""An error as large as a likely jump that moving the inputs caused counts as this many units."""
_SURE_JUMP = 5 * _REFINING_ULPS
"""A move of this many of the usual runs' deviations is a jump, for all but one element in 100."""
_SURE_JUMP_UNITS = 3.0
"""An error as large as such a jump is within the limit for a whole row, which may jump as one."""
_RESPONSE_RUNS = 16
_RESPONSE_WIDTH = 2.0**-20
"""A relative move that is small enough to show only the slope."""


@dataclass
class Spread:
    """What the moved runs have shown of one result so far."""

    deviation: Array
    """The standard deviation of each float. A run that is still missing counts as no move."""
    codes: CodeRange | None = None
    """For a result of integers or quantized values, the range of each. Its deviation stays 0."""
    runs: int = 0
    share_of_runs: float = 0
    """The runs that are done over those that were planned. Above 1, the estimate is refined."""


class Noise:
    """The `Spread` of each result, which starts at zero and grows with each run.

    `codes` has the results that are no rounded floats. `dtype` is the format of the deviations.
    """

    def __init__(
        self,
        exact: Mapping[str, Array],
        run_moved: MovedRun,
        codes: Mapping[str, CodeRange] | None = None,
        *,
        planned_runs: int | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self._exact, self._run_moved = exact, run_moved
        self._planned_runs, self._runs = planned_runs or USUAL_RUNS, 0
        self.spreads = {
            name: Spread(np.zeros(values.shape, dtype), (codes or {}).get(name))
            for name, values in exact.items()
        }

    def _squared_distances(
        self, seeds: Iterable[int], ulps: float
    ) -> Iterator[tuple[str, slice, Array]]:
        """Yield the squared distance of each moved run from the exact value, chunk by chunk."""
        for seed in seeds:
            moved = self._run_moved(seed, ulps)
            for name, exact in self._exact.items():
                if name not in moved or moved[name].shape != exact.shape:
                    continue  # A threshold on the data decides its shape.
                if codes := self.spreads[name].codes:
                    codes.include(moved[name], is_usual=ulps <= 1)
                    continue
                there, here = moved[name].reshape(-1), exact.reshape(-1)
                for part in chunks(here.size):
                    with np.errstate(all="ignore"):
                        squares = np.subtract(there[part], here[part], dtype=np.float64)
                        squares *= squares
                        if not np.isfinite(squares.sum()):
                            squares[~np.isfinite(squares)] = 0
                    yield name, part, squares
            moved = there = None  # type: ignore[assignment]  # Memory must not hold two runs.

    def _set_runs(self, runs: int) -> None:
        self._runs = runs
        for spread in self.spreads.values():
            spread.runs, spread.share_of_runs = runs, runs / self._planned_runs

    def run_up_to(self, runs: int) -> None:
        """Add the usual runs, which move inputs within one ULP, until `runs` of them are done."""
        for seed in range(self._runs, runs):
            for name, part, squares in self._squared_distances([seed], 1.0):
                deviation = self.spreads[name].deviation.reshape(-1)[part]
                squares *= 1 / self._planned_runs
                if seed:
                    squares += np.square(widened(deviation), dtype=np.float64)
                with np.errstate(over="ignore"):
                    store_magnitudes(deviation, np.sqrt(squares, out=squares))
            self._set_runs(seed + 1)

    def complete(self) -> None:
        self.run_up_to(self._planned_runs)

    def _refine(self) -> None:
        """Add wider runs, as the usual ones can miss an element's noise by chance, or a jump."""
        seeds = range(self._runs, self._runs + _REFINING_RUNS)
        largest = {name: np.zeros(exact.size) for name, exact in self._exact.items()}
        # Each variance becomes a mean over the old and the new runs.
        variances = {
            name: np.square(x.deviation.reshape(-1).astype(np.float64)) * (seeds.start / seeds.stop)
            for name, x in self.spreads.items()
        }
        for name, part, squares in self._squared_distances(seeds, _REFINING_ULPS):
            variances[name][part] += squares / (_REFINING_ULPS**2 * seeds.stop)
            np.maximum(largest[name][part], squares, out=largest[name][part])
        for name, variance in variances.items():
            # The wider runs have a variance of variance * _REFINING_ULPS**2. A square above 8 times
            # that (2.8 deviations) is taken for a jump, and at least doubles the variance.
            is_jump = largest[name] > 8 * _REFINING_ULPS**2 * variance
            variance[is_jump] = largest[name][is_jump] / _JUMP_UNITS**2
            deviation = self.spreads[name].deviation.reshape(-1)
            is_sure = largest[name] > np.square(_SURE_JUMP * deviation.astype(np.float64))
            np.maximum(variance, largest[name] / _SURE_JUMP_UNITS**2, out=variance, where=is_sure)
            deviation[:] = np.sqrt(variance)
        self._set_runs(seeds.stop)

    def improve(self) -> bool:
        """Make the next runs: a few, all the usual, or the wider. Return False if all are done."""
        if self._runs > self._planned_runs:
            return False
        if self._runs == self._planned_runs:
            self._refine()
        else:
            few = min(FEW_RUNS, self._planned_runs)
            self.run_up_to(few if self._runs < few else self._planned_runs)
        return True


def response(run: Callable[[Widening], Sequence[Array]], exact: Sequence[Array]) -> list[Array]:
    """Give for each element y of each result the root of the sum of (x ∂y/∂x)² over inputs x."""

    def by_position(results: Sequence[Array]) -> dict[str, Array]:
        return {str(position): values for position, values in enumerate(results)}

    def run_moved(seed: int, _ulps: float) -> dict[str, Array]:
        return by_position(run(Widening(seed, lambda fmt: _RESPONSE_WIDTH)))

    noise = Noise(by_position(exact), run_moved, planned_runs=_RESPONSE_RUNS)
    noise.complete()
    # A move that is uniform over a width w has a variance of w² / 12.
    return [12**0.5 * x.deviation / _RESPONSE_WIDTH for x in noise.spreads.values()]
