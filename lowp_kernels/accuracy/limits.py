"""The limits on the four figures of an output's error, in units of rounding noise.

docs/check.md gives the reasons for each. The limits and their factors are not derived: they are
choices, tested on the kernels in tools/zoo.
"""

import math
from dataclasses import dataclass

from lowp_kernels.accuracy.bias import chance_limit
from lowp_kernels.accuracy.figures import ErrorFigures
from lowp_kernels.accuracy.scores import LARGEST_SCORE, ScoreSummary

_RMS_LIMIT = 2.0
"""It allows about four roundings where one would do."""
_SLICE_LIMIT = 4.0
"""On the RMS of one row or column, as a bad edge is lost in the RMS of the whole."""
_BIAS_LIMIT = 0.3
"""Roundings cancel in a mean, so it shows faults well under one ULP."""
_FLOAT32_BIAS_LIMIT = 0.04
"""float32's units leave room for the scatter of other algorithms, which a bias does not need. This
is six roundings that all go one way."""
_NO_ERROR = ErrorFigures(largest=0, rms=0, bias=0)


@dataclass(frozen=True)
class Limits:
    """The limits for one result. The error of the eager reference raises them, if it is given."""

    count: int
    """The number of independent elements."""
    slack: float = 1
    """A factor on the limits, for inputs whose errors line up. Above 1, a bias has no limit."""
    is_float32: bool = False
    """Whether the kernel has no narrower format than that anywhere."""
    eager: ErrorFigures = _NO_ERROR
    eager_slice: float = 0

    def given(self, rms: float, bias_standard_error: float) -> dict[str, float]:
        """Give each limit by name. That on bias grows by what an output's scatter explains."""
        least = _FLOAT32_BIAS_LIMIT if self.is_float32 else _BIAS_LIMIT
        chance = chance_limit(max(rms / math.sqrt(self.count), bias_standard_error))
        bias_limit = max(least, 2 * abs(self.eager.bias), self.eager.rms / 4) + chance
        scatter_of_rms = 1 + 3 / math.sqrt(self.count)
        return {
            "largest": self.slack * max(LARGEST_SCORE, 3 * self.eager.largest),
            "rms": self.slack * max(_RMS_LIMIT, 2 * self.eager.rms) * scatter_of_rms,
            "slice": self.slack * max(_SLICE_LIMIT, 3 * self.eager_slice, 4 * self.eager.rms),
            "bias": bias_limit if self.slack == 1 else math.inf,
        }

    def broken_by(self, kernel: ScoreSummary) -> dict[str, tuple[float, float]]:
        """Give each of an output's figures that is above its limit, beside that limit."""
        error = kernel.figures
        figures = error.largest, error.rms, kernel.worst_slice, abs(error.bias)
        pairs = zip(self.given(error.rms, kernel.bias_standard_error).items(), figures, strict=True)
        return {name: (figure, limit) for (name, limit), figure in pairs if figure > limit}
