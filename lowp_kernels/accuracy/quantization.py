"""A reference's quantization, which is part of what it specifies, through its runs in float64.

A *step* turns floats into codes: a cast to an integer or to a float of 8 bits or fewer, or a call
of `round`, `floor`, `ceil` or `trunc`. If float64 erased such a cast, the quantization's error
would become the tolerance. And if a *moved* run, whose inputs are shifted by their own rounding,
passed its values on to the step, far more codes would flip than in any right kernel. So in a moved
run a step takes the unmoved values, shifted only as far as the reference's own rounding does.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from lowp_kernels.numbers.formats import Array, Format

ROUNDINGS = "round", "rint", "floor", "ceil", "trunc"
"""The names of the functions that are steps, in torch and NumPy."""


@dataclass
class _Step:
    unmoved: Array
    """What it took in the first run in float64."""
    shift: float
    """The relative RMS distance between that and what it took in the eager run."""


@dataclass
class Quantization:
    """The steps of one reference on one input, which are matched between runs by their order."""

    least_shift: float
    """The relative error that any kernel may have before a step."""
    eager_values: list[Array] = field(default_factory=list)
    """What each step took in the eager run. That of NumPy code cannot be seen, and stays empty."""
    _steps: list[_Step] = field(default_factory=list)

    def note_unmoved(self, values: Array) -> None:
        """Record what the next step takes in the unmoved run."""
        eager = self.eager_values.pop(0) if self.eager_values else values
        shift = 0.0
        if eager.shape == values.shape:
            distances = eager.astype(np.float64) - values
            is_finite = np.isfinite(distances)
            if size := np.linalg.norm(values[is_finite]):
                shift = float(np.linalg.norm(distances[is_finite]) / size)
        self._steps.append(_Step(values.astype(np.float64), max(shift, self.least_shift)))

    def moved(
        self,
        number: int,
        values: Array,
        target: Format | None,
        random: np.random.Generator,
        ulps: float,
    ) -> Array:
        """Give what step `number` takes in a moved run, in place of that run's own `values`.

        `target` is the float format that it casts to, if any. The run moves inputs within `ulps`.
        """
        if number >= len(self._steps) or self._steps[number].unmoved.shape != values.shape:
            return values  # The moves have changed which way the code goes.
        unmoved, shift = self._steps[number].unmoved, self._steps[number].shift
        if not target and np.array_equal(unmoved, np.rint(unmoved)):
            return np.rint(values)  # An earlier step made these whole, and its flips must stay.
        if ulps > 1:
            # A wider run is to find every code that can flip, so each goes the whole way.
            deviations = 2 * ulps * random.choice([-1.0, 1.0], values.shape)
        else:
            deviations = random.standard_normal(values.shape)
        # A value that no input has moved, such as a position, has no rounding to imitate.
        is_constant = values == unmoved.astype(values.dtype)
        shifted = np.where(is_constant, unmoved, unmoved * (1 + shift * deviations))
        # The shift must make no code overflow.
        sizes = np.abs(unmoved[np.isfinite(unmoved)])
        largest = max(math.ceil(sizes.max(initial=0)), target.max_value if target else 0)
        return np.where(np.isfinite(shifted), np.clip(shifted, -largest, largest), shifted)
