"""The figures of a result's error. Promises, checks and the gate all judge by these."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

ULP_TOLERANCE = 1e-6
"""Errors are good to six decimals, so less than this is no difference."""
BLOCKS = 32
"""A result is cut into this many blocks, whose scatter gives a figure's standard error."""

FIGURES = ("max_ulp", "scaled_ulp", "misrounded", "special_mismatches")
"""The figures that every record has."""
STATISTICS = (
    *("rms_ulp", "rms_ulp_se", "bias_ulp", "bias_ulp_se"),
    *("rms_ratio", "rms_ratio_se", "max_ratio", "elements"),
)
"""The statistics of a whole result. A sweep and a result of indices have none."""
IN_NOISE = ("largest", "rms", "bias")
"""The figures in units of rounding noise, which a result has once a check has judged it."""


@dataclass(frozen=True, slots=True, repr=False)
class ErrorFigures:
    """How far a result is from its exact value. A figure that was not measured is NaN.

    A name that ends in `_se` is the standard error of the figure before it.
    """

    max_ulp: float = math.nan
    """The largest distance from the exact value, in the format's spacing there."""
    scaled_ulp: float = math.nan
    """The largest error in ULPs of the op's result on |inputs|, where no terms cancel."""
    misrounded: int | float = math.nan
    """How many elements are not the correctly rounded result."""
    special_mismatches: int | float = math.nan
    """How many are NaN or infinite where the exact result is not, or the reverse."""
    worst_index: tuple[int, ...] | None = None
    """Where `max_ulp` is reached. None if the result is empty."""

    rms_ulp: float = math.nan
    rms_ulp_se: float = math.nan
    bias_ulp: float = math.nan
    """The mean error toward larger magnitudes."""
    bias_ulp_se: float = math.nan
    rms_ratio: float = math.nan
    """The RMS error over that of correct rounding, with results near zero counting for little."""
    rms_ratio_se: float = math.nan
    max_ratio: float = math.nan
    """The largest error over that of correct rounding, weighted as for `rms_ratio`."""
    elements: int | float = math.nan
    """How many elements the statistics cover: those where result and exact value are finite."""

    largest: float = math.nan
    """The largest error, in units of each element's rounding noise, as are `rms` and `bias`."""
    rms: float = math.nan
    bias: float = math.nan

    @property
    def has_statistics(self) -> bool:
        return not math.isnan(self.elements)

    @property
    def are_few(self) -> bool:
        """Whether the elements are so few that the standard errors say little."""
        return self.elements < BLOCKS

    def measured(self) -> dict[str, object]:
        """Give by name the figures that were measured."""
        return {name: x for name, x in asdict(self).items() if x is not None and x == x}

    def with_noise_of(self, judged: "ErrorFigures | None") -> "ErrorFigures":
        """Add the figures in units of noise, from a check of the same output."""
        if judged is None:
            return self
        return replace(self, largest=judged.largest, rms=judged.rms, bias=judged.bias)

    def __repr__(self) -> str:
        return f"ErrorFigures({', '.join(f'{k}={x!r}' for k, x in self.measured().items())})"


def worst_of(errors: Collection[ErrorFigures]) -> ErrorFigures:
    """Take the worst of each figure, with its standard error. The fewest `elements` is worst."""
    worst = {name: max(getattr(error, name) for error in errors) for name in FIGURES}
    if with_statistics := [error for error in errors if error.has_statistics]:
        worst["max_ratio"] = max(x.max_ratio for x in with_statistics)
        worst["elements"] = min(x.elements for x in with_statistics)
        for name in ("rms_ulp", "bias_ulp", "rms_ratio"):
            pairs = [(getattr(x, name), getattr(x, f"{name}_se")) for x in with_statistics]
            worst[name], worst[f"{name}_se"] = max(pairs, key=lambda pair: (abs(pair[0]), pair))
    if judged := [error for error in errors if not math.isnan(error.rms)]:
        worst |= {name: max((getattr(x, name) for x in judged), key=abs) for name in IN_NOISE}
    return replace(max(errors, key=lambda error: error.max_ulp), **worst)


def best_of(errors: Collection[ErrorFigures]) -> ErrorFigures:
    """Take the lowest of each of `FIGURES`."""
    return ErrorFigures(**{name: min(getattr(x, name) for x in errors) for name in FIGURES})


def combined(errors: Collection[ErrorFigures]) -> ErrorFigures:
    """Combine the results of one call: the worst of each figure, but the sum of each count."""
    misrounded = sum(error.misrounded for error in errors)
    mismatches = sum(error.special_mismatches for error in errors)
    return replace(worst_of(errors), misrounded=misrounded, special_mismatches=mismatches)


def broken_bounds(error: ErrorFigures, bounds: Mapping[Any, float]) -> list[str]:
    """Name the figures that are above their bound."""
    return [name for name, bound in bounds.items() if getattr(error, name) > bound + ULP_TOLERANCE]
