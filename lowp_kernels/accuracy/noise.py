"""The estimate of rounding noise: how far each exact value moves when the inputs move a little.

The reference is run again on inputs that are moved at random within their own rounding. An element
whose terms cancel then moves by many of its ULPs, and an honest kernel may be off by as many.
A *jump* is a discontinuity that a move crosses. The numbers of runs are rough choices.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.accuracy.widening import Widening
from lowp_kernels.numbers.formats import Array

MovedRun = Callable[[int, float], Mapping[str, Array]]
"""From a seed and the width in ULPs that inputs move within, the exact results on such inputs."""

USUAL_RUNS = 8
_REFINING_RUNS = 24
_REFINING_ULPS = 4.0
"""Refining runs move the inputs further, so that they cross jumps such as a ReLU's."""
_JUMP_UNITS = 8.0
"""An error as large as a jump that moving the inputs caused counts as this many units."""
_SENSITIVITY_RUNS = 16
_SENSITIVITY_WIDTH = 2.0**-20
"""A relative move that is small enough to show only the slope."""


class Noise:
    """The variance of each element of each result. It starts at zero, and grows with each run."""

    def __init__(
        self, exact: Mapping[str, Array], run_moved: MovedRun, planned_runs: int | None = None
    ) -> None:
        self._exact, self._run_moved = exact, run_moved
        self._planned_runs, self._runs = planned_runs or USUAL_RUNS, 0
        self.variance = {name: np.zeros(values.shape) for name, values in exact.items()}

    @property
    def is_partial(self) -> bool:
        """Whether runs are still missing, so that each variance is below its final value."""
        return self._runs < self._planned_runs

    @property
    def is_refined(self) -> bool:
        return self._runs > self._planned_runs

    def _squared_distances(
        self, seeds: Iterable[int], ulps: float
    ) -> Iterator[tuple[str, slice, Array]]:
        """Yield the squared distance of each moved run from the exact value, chunk by chunk."""
        for seed in seeds:
            moved = self._run_moved(seed, ulps)
            for name, exact in self._exact.items():
                if moved[name].shape != exact.shape:
                    continue  # A threshold on the data decides its shape.
                there, here = moved[name].reshape(-1), exact.reshape(-1)
                for part in chunks(here.size):
                    with np.errstate(all="ignore"):
                        squares = np.subtract(there[part], here[part], dtype=np.float64)
                        squares *= squares
                        if not np.isfinite(squares.sum()):
                            squares[~np.isfinite(squares)] = 0
                    yield name, part, squares
            del moved  # Memory must not hold two runs at once.

    def run_up_to(self, runs: int) -> None:
        """Add the usual runs, which move inputs within one ULP, until `runs` of them are done."""
        for name, part, squares in self._squared_distances(range(self._runs, runs), 1.0):
            squares *= 1 / self._planned_runs
            self.variance[name].reshape(-1)[part] += squares
        self._runs = max(self._runs, runs)

    def complete(self) -> None:
        self.run_up_to(self._planned_runs)

    def refine(self) -> None:
        """Add wider runs, as the usual ones can miss an element's noise by chance, or a jump."""
        seeds = range(self._runs, self._runs + _REFINING_RUNS)
        largest = {name: np.zeros(exact.size) for name, exact in self._exact.items()}
        for variance in self.variance.values():
            variance *= seeds.start / seeds.stop  # Make it a mean over the old and the new runs.
        self._runs = seeds.stop
        for name, part, squares in self._squared_distances(seeds, _REFINING_ULPS):
            self.variance[name].reshape(-1)[part] += squares / (_REFINING_ULPS**2 * self._runs)
            np.maximum(largest[name][part], squares, out=largest[name][part])
        for name, variance in self.variance.items():
            flat = variance.reshape(-1)
            # The wider runs have a variance of flat * _REFINING_ULPS**2. A square above 8 times
            # that (2.8 deviations) is taken for a jump, and at least doubles the variance.
            is_jump = largest[name] > flat * (4 * _REFINING_ULPS) ** 2 / 2
            flat[is_jump] = largest[name][is_jump] / _JUMP_UNITS**2


def sensitivity(run: Callable[[Widening], Sequence[Array]], exact: Sequence[Array]) -> list[Array]:
    """Give for each element y of each result the root of the sum of (x ∂y/∂x)² over inputs x."""

    def by_position(results: Sequence[Array]) -> dict[str, Array]:
        return {str(position): values for position, values in enumerate(results)}

    def run_moved(seed: int, _ulps: float) -> dict[str, Array]:
        return by_position(run(Widening(seed, lambda fmt: _SENSITIVITY_WIDTH)))

    noise = Noise(by_position(exact), run_moved, _SENSITIVITY_RUNS)
    noise.complete()
    # A move that is uniform over a width w has a variance of w² / 12.
    return [np.sqrt(12 * variance) / _SENSITIVITY_WIDTH for variance in noise.variance.values()]
