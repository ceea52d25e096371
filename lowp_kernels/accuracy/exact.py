"""An op's exact result, kept as its correct rounding to a format and the distance from there.

A *spacing* is the gap between neighbouring numbers of the format. It is kept as an exponent of 2.
`Units` holds magnitudes as (whole + fraction) spacings. To *settle* a value is to compute it in
exact arithmetic, as a `Ratio` of integers, because its float64 estimate leaves the rounding open.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Context, Decimal
from typing import Any, NamedTuple

import numpy as np

from lowp_kernels.numbers import rounding
from lowp_kernels.numbers.arrays import number_text
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.rounding import Ratio, Units, spacing_at, units_of_floats
from lowp_kernels.support.fpenv import ieee_arithmetic

CHUNK = 1 << 15
"""Elements handled at once, so that temporaries stay in cache."""

_MAX_MARGIN = 8e-7
"""In spacings. A wider margin would spoil the sixth decimal of an error."""
_BELOW_ONE = 1 - 2.0**-24


def row_chunks(rows: int, width: int) -> Iterator[tuple[slice, slice]]:
    """Yield slices of some whole rows, each with the slice of those elements in the flat array."""
    for part in chunks(rows if width else 0, max(1, CHUNK // max(width, 1))):
        yield part, slice(part.start * width, part.stop * width)


def chunks(count: int, size: int = CHUNK) -> Iterator[slice]:
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))


class Estimate(NamedTuple):
    """float64 values, each within `margin` of the exact one, and a slow way to get that one."""

    value: Array
    margin: Array
    """Zero where the value is exact, as a true NaN or infinity is. Infinite if nothing is known."""
    settle: Callable[[Array], Iterable[Ratio]]
    """Computes the exact values at some indices."""

    def _has_sure_spacing(self, fmt: Format) -> Array:
        """Say where all values within the margin have the same sign and the same spacing."""
        size = np.abs(self.value)
        same = spacing_at(size - self.margin, fmt) == spacing_at(size + self.margin, fmt)
        return same & (size > self.margin) & (size + self.margin < np.inf)

    def _settled(self, units: Units, is_sure: Array, fmt: Format) -> Units:
        """Overwrite `units` with the exact values, where the estimate is not sure."""
        doubtful = np.flatnonzero(~is_sure & (self.margin != 0))
        if doubtful.size:
            exact = rounding.units_of_ratios(self.settle(doubtful), fmt)
            for column, values in zip(units, exact, strict=True):
                column[doubtful] = values
        return units

    def units(self, fmt: Format) -> Units:
        """Give the values in the format's spacings, closely enough to round them correctly."""
        units = units_of_floats(self.value, fmt)
        margin = np.ldexp(self.margin, -units.spacing)
        is_clear_of_ties = (margin < _MAX_MARGIN) & (np.abs(units.fraction - 0.5) > margin)
        return self._settled(units, is_clear_of_ties & self._has_sure_spacing(fmt), fmt)

    def spacing(self, fmt: Format) -> Array:
        """Give the spacing at each exact value."""
        units = units_of_floats(self.value, fmt)
        return self._settled(units, self._has_sure_spacing(fmt), fmt).spacing


class Exact:
    """The real-number result of an op. Pass it to `ulp_error`; its attributes are private."""

    name = ""
    """The name of the op's result that this is."""
    neighbours: tuple[Array, Array] | None = None
    """For stochastic rounding, the value rounded toward zero and away from it. Both are right."""
    reviewer: Callable[..., tuple[Any, Any]] | None = None
    """Set on the first of several results that must be judged together, as a quantizer's are."""

    def __init__(
        self,
        fmt: Format,
        shape: tuple[int, ...],
        *,
        signed_zeros: bool,
        scaled: bool,
        stochastic: bool = False,
    ) -> None:
        self.format, self.shape = fmt, shape
        self.signed_zeros = signed_zeros
        """Whether a zero of the wrong sign counts as misrounded."""
        count = math.prod(shape)
        self.rounded = np.empty(count, fmt.dtype)
        self.offset = np.empty(count, np.float32)
        """The exact value less the rounded one, in spacings."""
        self.overflowed = np.empty(count, np.bool_)
        self.spacing = np.empty(count, np.int16)
        self.scaled_spacing = np.empty(count, np.int16) if scaled else self.spacing
        """The unit of `scaled_ulp`, wider where terms cancel. With `scaled`, the op fills it."""
        if stochastic:
            self.neighbours = np.empty_like(self.rounded), np.empty_like(self.rounded)

    def fill(self, where: slice | Array, units: Units, **policy: Any) -> None:
        """Round `units` into some elements of the flat arrays. `policy` is for `round_units`."""
        for is_outer, side in zip((False, True), self.neighbours or (), strict=False):
            away = (units.fraction > 0) & is_outer
            side[where] = rounding.round_units(units, self.format, away=away, **policy).values
        values, offset, overflowed = rounding.round_units(units, self.format, **policy)
        self.rounded[where], self.overflowed[where] = values, overflowed
        offset[np.isnan(offset)] = 0
        # A fraction just under 1 must not round up to it in float32.
        self.offset[where] = np.where(overflowed, offset, np.clip(offset, -_BELOW_ONE, _BELOW_ONE))
        self.spacing[where] = units.spacing

    def reorder(self, places: Array) -> None:
        """Rearrange the elements, so that element i becomes the one that was at `places[i]`."""
        for name in ("rounded", "offset", "overflowed", "spacing", "scaled_spacing"):
            setattr(self, name, getattr(self, name)[places.reshape(-1)])

    def scale_by(self, sizes: Array) -> None:
        """Take `scaled_ulp` in the spacing at these magnitudes, where that is the wider one."""
        if self.format._is_float:
            flat = np.broadcast_to(sizes, self.shape).reshape(-1)
            spacing = spacing_at(np.where(np.isfinite(flat), flat, 0), self.format)
            self.scaled_spacing = np.maximum(self.spacing, spacing, dtype=np.int16)

    def __repr__(self) -> str:
        return f"<exact result of shape {self.shape}, to be rounded to {self.format.name}>"


@ieee_arithmetic()
def exact_from(
    values: Array,
    fmt: Format,
    *,
    signed_zeros: bool = False,
    stochastic: bool = False,
    **policy: bool,
) -> Exact:
    """Take numbers of any format as the exact result. `policy` is for `round_units`."""
    exact = Exact(fmt, values.shape, signed_zeros=signed_zeros, scaled=False, stochastic=stochastic)
    flat = values.reshape(-1)
    if not fmt._is_rounded:  # Indices or counts, which are not rounded.
        exact.rounded[:], exact.signed_zeros = flat, True
        exact.offset[:] = exact.overflowed[:] = exact.spacing[:] = 0
        if (exact.rounded != flat).any():
            raise ValueError(f"not every value is a whole number that {fmt.name} holds")
        return exact
    for part in chunks(flat.size):
        exact.fill(part, rounding.units_of(flat[part], fmt), **policy)
    return exact


def exact_text(exact: Exact, place: int) -> str:
    """Write one element's exact value, with the six digits beyond the format's that are known."""
    fmt = exact.format
    near, offset = float(exact.rounded[place]), float(exact.offset[place])
    if exact.overflowed[place]:  # The offset is then from the largest value, or ±0 for an infinity.
        near = math.copysign(fmt.max_value if offset else math.inf, offset)
    if not offset or not math.isfinite(near):
        return repr(near) if exact.overflowed[place] else number_text(exact.rounded[place])
    step = Decimal(offset) * Decimal(2) ** int(exact.spacing[place])
    context = Context(prec=math.ceil(fmt.precision * math.log10(2)) + 6)
    return f"{context.add(Decimal(near), step).normalize(context):g}"
