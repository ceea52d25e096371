"""A reference's quantization, which is part of what it specifies, through its runs in float64.

A *step* turns floats into codes: a cast to an integer or to a float of 8 bits or fewer, a call of
`round`, `floor`, `ceil` or `trunc`, or a view of a float32's bits. If float64 erased such a cast,
the quantization's error would become the tolerance. And if a *moved* run, whose inputs are shifted
by their own rounding, passed its values on to the step, far more codes would flip than in any right
kernel.

So a *rehearsal* comes before each moved run, and chooses its codes. Its inputs move only as far as
any kernel's arithmetic may, and each step's values are shifted as far as the reference's own
rounding shifts them. A code that flips there reaches the later steps, as a scale reaches its block.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from lowp_kernels.accuracy.compute import FLOAT32
from lowp_kernels.numbers.formats import Array, Format

ROUNDINGS = "round", "around", "rint", "floor", "ceil", "trunc"
"""The names of the functions that are steps, in torch and NumPy."""
_SAMPLE = 1 << 14
"""A step's shift is measured on this many of its values."""
_SMALLEST_SHARE = 32
"""One in this many values, the smallest, show the error that is left where terms cancel."""
_LARGEST_SHIFT = 2.0**-6
"""Eight times that of a rounding to bfloat16. A poorer reference must not let every code flip."""
_NINTH_DECILE = 1.6
"""That of a normal or a uniform number's magnitude, in standard deviations."""
_FEWEST_EXACT = 16
"""Fewer values may all fit in a narrow format by chance."""


def _deviation(errors: Array) -> float:
    """Estimate a standard deviation from the ninth decile, which a few flips leave alone."""
    return float(np.quantile(errors, 0.9)) / _NINTH_DECILE if errors.size else 0


@dataclass
class _Step:
    unmoved: Array
    """What it took in the first run in float64."""
    is_exact: bool
    """Whether those values were never rounded, so that even a tie has only one right code."""
    relative_shift: float = 0
    absolute_shift: float = 0

    @classmethod
    def of(cls, unmoved: Array, target: Format | None, precision: int | None) -> Self:
        """Make a step. Values of `precision` bits are taken for inputs times a power of two."""
        # An earlier step has made them whole, as in `x.round().to(torch.int8)`.
        is_exact = not target and np.array_equal(unmoved, np.rint(unmoved), equal_nan=True)
        if precision and not is_exact and unmoved.size >= _FEWEST_EXACT:
            digits = np.frexp(unmoved)[0] * 2.0**precision
            is_exact = np.array_equal(digits, np.rint(digits), equal_nan=True)
        return cls(unmoved, is_exact)

    def measure_shift(self, eager: Array) -> None:
        """Set the shifts from what the step took in the eager run."""
        size = eager.size
        places = (
            np.s_[:] if size <= _SAMPLE else np.random.default_rng(0).integers(size, size=_SAMPLE)
        )
        exact, narrow = (x.flat[places].astype(np.float64) for x in (self.unmoved, eager))
        is_usable = np.isfinite(exact) & np.isfinite(narrow) & (exact != 0)
        sizes, distances = np.abs(exact[is_usable]), np.abs(narrow[is_usable] - exact[is_usable])
        self.relative_shift = min(_deviation(distances / sizes), _LARGEST_SHIFT)
        smallest = np.argsort(sizes)[: sizes.size // _SMALLEST_SHARE]
        self.absolute_shift = min(
            _deviation(distances[smallest]), _LARGEST_SHIFT * _deviation(sizes)
        )


def _largest_code(values: Array, target: Format | None) -> float:
    """Give the magnitude beyond which a shift would make a code overflow, as 128 does in int8."""
    largest = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
    # The largest value of a row comes out as 127 only to within float64's rounding.
    bits = max(math.ceil(largest * (1 - 2.0**-40)).bit_length(), 7)
    return max(largest, target.max_value if target else 2.0 ** min(bits, 64) - 1)


class Quantization:
    """The steps of one reference on one input, which are matched between runs by their order.

    Any kernel's arithmetic may move a value within a relative `width`, which has `precision` bits.
    """

    def __init__(self, width: float, precision: int) -> None:
        self.width, self._precision = width, precision
        self.steps: list[_Step] = []

    def note_unmoved(self, values: Array, target: Format | None, narrowest_input: Format) -> None:
        """Record what the next step takes in the unmoved run, and the float that it casts to."""
        precision = max(narrowest_input.precision, 8)  # float8 weights may meet bfloat16 inputs.
        exact_bits = precision if precision <= self._precision else None
        self.steps.append(_Step.of(values.astype(np.float64), target, exact_bits))

    def measure_shifts(self, eager_values: list[Array]) -> None:
        """Learn the reference's own rounding, from what each step took in the eager run."""
        for step, eager in zip(self.steps, eager_values, strict=False):
            if eager.shape == step.unmoved.shape:
                step.measure_shift(eager)

    def shifted(
        self,
        number: int,
        values: Array,
        target: Format | None,
        random: np.random.Generator,
        ulps: float,
    ) -> Array:
        """Give what step `number` takes in a rehearsal, in place of that run's own `values`.

        `target` is the float format that it casts to, if any. The run moves inputs within `ulps`.
        """
        if number >= len(self.steps) or self.steps[number].unmoved.shape != values.shape:
            return values.copy()  # The moves have changed which way the code goes.
        step = self.steps[number]
        if step.is_exact:
            # Undo the inputs' moves, and keep what an earlier step's flip has done.
            is_near = np.abs(values - step.unmoved) <= 4 * ulps * self.width * np.abs(values)
            return np.where(is_near & (values != np.rint(values)), step.unmoved, values)
        if target is FLOAT32:
            # Code that reads bits may round by adding 2²², after which any shift is many codes.
            return values.copy()
        if ulps > 1:
            # A wider run is to find every code that can flip, so each goes the whole way.
            shifts = np.copysign(2 * ulps, random.random(values.shape) - 0.5)
        else:
            shifts = random.standard_normal(values.shape)
        # A uniform move over a width w has a standard deviation of w / √12.
        relative = max(step.relative_shift, self.width / math.sqrt(12))
        shifts = shifts * np.maximum(relative * np.abs(values), step.absolute_shift)
        largest = _largest_code(step.unmoved, target)
        # A value that no input has moved, such as a position, has no rounding to imitate.
        stays = (values == step.unmoved) | ~np.isfinite(values)
        return np.where(stays, values, np.clip(values + shifts, -largest, largest))
