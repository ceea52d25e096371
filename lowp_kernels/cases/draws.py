"""Random numbers with the same bits on every machine.

Each is a function of its position, so any part of an input can be made alone. Only integer
arithmetic and correctly rounded operations are used: no libm, and no NumPy distribution.
"""

from dataclasses import dataclass, replace

import numpy as np

from lowp_kernels.numbers.formats import Array, Format


@dataclass(frozen=True)
class Draws:
    """Random numbers by position: `row` is a result's element, and `term` one of its inputs."""

    seed: int
    variant: int
    row: Array
    term: Array
    terms: int
    source: Format
    result: Format

    def at(self, term: Array) -> "Draws":
        """The same rows, at other terms."""
        return replace(self, term=term)

    def bits(self, stream: int) -> Array:
        """SplitMix64's output at each element's position."""
        state = (self.row * self.terms + self.term).astype(np.uint64) * 0x9E3779B97F4A7C15
        state += (self.seed + stream * 0x632BE59BD9B4E019) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
        state = (state ^ state >> 27) * 0x94D049BB133111EB
        return state ^ state >> 31

    def uniform(self, stream: int) -> Array:
        """In [0, 1)."""
        return (self.bits(stream) >> 11).view(np.int64) * 2.0**-53

    def integers(self, stream: int, low: int, high: int) -> Array:
        """From low to high, both included."""
        return np.floor(self.uniform(stream) * (high - low + 1)).astype(np.int32) + low

    def signs(self, stream: int) -> Array:
        return 1.0 - 2.0 * (self.bits(stream) >> 63)

    def normal(self, stream: int) -> Array:
        """Tukey's lambda distribution at 1/8, which is close to normal and needs only roots."""
        u = self.uniform(stream)
        tails = np.sqrt(np.sqrt(np.sqrt([u, 1 - u])))
        return (tails[0] - tails[1]) * 5.3863
