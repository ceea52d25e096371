"""Random numbers for generated inputs, with the same bits on every machine.

Each is a function of its position, so any part of an input can be made alone. Only integer
arithmetic and correctly rounded operations are used: no libm, and no NumPy distribution.
"""

from dataclasses import dataclass, replace

import numpy as np

from lowp_kernels.numbers.formats import Array, Format


@dataclass(frozen=True)
class Draws:
    """Random numbers for some elements of an input, one for each pair of `row` and `term`.

    A row is the `terms` inputs that meet in one result, as in a sum. `variant` says which of a
    case's two inputs this is. Each `stream` gives numbers independent of the other streams.
    `source` is the format of the input, and `result` that of the op's result.
    """

    seed: int
    variant: int
    row: Array
    term: Array
    terms: int
    source: Format
    result: Format

    def per_row(self) -> "Draws":
        """Return draws that are the same for every term of a row."""
        return replace(self, term=np.zeros_like(self.term))

    def bits(self, stream: int) -> Array:
        """Draw 64 bits, which are SplitMix64's output at each element's position."""
        state = (self.row * self.terms + self.term).astype(np.uint64) * 0x9E3779B97F4A7C15
        # This odd constant only sets the streams far apart. The other three are SplitMix64's.
        state += (self.seed + stream * 0x632BE59BD9B4E019) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
        state = (state ^ state >> 27) * 0x94D049BB133111EB
        return state ^ state >> 31

    def uniform(self, stream: int) -> Array:
        """Draw floats in [0, 1)."""
        return (self.bits(stream) >> 11).view(np.int64) * 2.0**-53

    def integers(self, stream: int, low: int, high: int) -> Array:
        """Draw integers from low to high, both included."""
        return np.floor(self.uniform(stream) * (high - low + 1)).astype(np.int32) + low

    def signs(self, stream: int) -> Array:
        return 1.0 - 2.0 * (self.bits(stream) >> 63)

    def normal(self, stream: int) -> Array:
        """Draw from Tukey's lambda distribution at 1/8: close to normal, and made of roots."""
        u = self.uniform(stream)
        tails = np.sqrt(np.sqrt(np.sqrt([u, 1 - u])))
        return (tails[0] - tails[1]) * 5.3863  # For a standard deviation of 1.
