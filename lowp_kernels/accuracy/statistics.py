"""The RMS and the bias of a result's error, each with its standard error."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import CHUNK, Exact
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.fpenv import ieee_arithmetic

_BLOCKS, _SAMPLE, _LARGEST = 32, 4096, 1e30


@dataclass(frozen=True, slots=True)
class ErrorStatistics:
    """Over the elements that are finite on both sides."""

    rms_ulp: float
    rms_ulp_se: float
    bias_ulp: float
    """The mean error toward larger magnitudes."""
    bias_ulp_se: float
    rms_ratio: float
    """The RMS error over that of correct rounding, with results near zero counting for little."""
    rms_ratio_se: float
    max_ratio: float
    """The same for the largest error."""
    elements: int

    @property
    def are_few(self) -> bool:
        """Then the standard errors say little."""
        return self.elements < _BLOCKS


STATISTICS = tuple(field.name for field in fields(ErrorStatistics))


def _typical_spacing(exact: Exact) -> int:
    step = max(exact.rounded.size // _SAMPLE, 1) | 1
    spacings = exact.scaled_spacing[::step]
    nonzero = spacings[exact.rounded[::step] != 0]
    return int(np.median(nonzero if nonzero.size else spacings))


def _sums(got: Array, exact: Exact, part: slice, typical: int) -> tuple[float, ...]:
    """Of 1, e, e², (we)² and w², and the largest |we| and w. An error e has the weight w."""
    due, offset = exact.rounded[part].astype(np.float64), exact.offset[part]
    spacing, got = exact.spacing[part].astype(np.int32), got.astype(np.float64)
    is_counted = np.isfinite(got) & np.isfinite(due) & ~exact.overflowed[part]
    errors = np.clip(np.ldexp(got - due, -spacing) - offset, -_LARGEST, _LARGEST)
    errors *= np.sign(np.where(due == 0, np.where(offset == 0, got, offset), due))
    errors[~is_counted] = 0
    weights = np.ldexp(1.0 * is_counted, spacing - np.maximum(exact.scaled_spacing[part], typical))
    weighted = np.abs(errors) * weights
    squares = (np.square(x).sum() for x in (errors, weighted, weights))
    return is_counted.sum(), errors.sum(), *squares, weighted.max(), weights.max()


def _ratio(above: Array, below: Array) -> tuple[float, float]:
    """Of two sums over blocks, with its standard error. Neighbours' errors may go together."""
    if not (total := float(below.sum())):
        return 0.0, 0.0
    ratio = float(above.sum()) / total
    residuals = (above - ratio * below) / total
    return ratio, math.sqrt(np.square(residuals).sum() * above.size / max(above.size - 1, 1))


def _root(mean: float, error: float) -> tuple[float, float]:
    return math.sqrt(mean), error / (2 * math.sqrt(mean)) if mean else 0.0


@ieee_arithmetic()
def measure_statistics(result: Array, exact: Exact) -> ErrorStatistics | None:
    """None for indices and counts, which are not rounded, and if no element is finite."""
    flat = result.reshape(-1)
    if not flat.size or not exact.format._is_rounded:
        return None
    count, typical = min(flat.size, _BLOCKS), _typical_spacing(exact)
    blocks = np.zeros((count, 7))
    for block, (start, stop) in zip(
        blocks, pairwise(flat.size * np.arange(count + 1) // count), strict=True
    ):
        parts = (slice(at, min(at + CHUNK, stop)) for at in range(start, stop, CHUNK))
        sums = np.array([_sums(flat[part], exact, part, typical) for part in parts])
        block[:] = *sums[:, :5].sum(0), *sums[:, 5:].max(0)
    counts, errors, squares, weighted, weights, largest, heaviest = blocks.T
    if not weights.any():
        return None
    figures = (
        *_root(*_ratio(squares, counts)),
        *_ratio(errors, counts),
        *_root(*_ratio(weighted, weights / 12)),
        2 * largest.max() / heaviest.max(),
    )
    # Sums differ in their last bits between machines.
    short: list[Any] = [float(f"{x:.6g}") for x in figures] + [int(counts.sum())]
    return ErrorStatistics(*short)


def worst_statistics(found: Iterable[ErrorStatistics | None]) -> ErrorStatistics | None:
    """The worst of each figure, with the standard error that goes with it."""
    if not (known := [x for x in found if x]):
        return None
    rms = max((x.rms_ulp, x.rms_ulp_se) for x in known)
    bias = max(((x.bias_ulp, x.bias_ulp_se) for x in known), key=lambda x: (abs(x[0]), x))
    ratio = max((x.rms_ratio, x.rms_ratio_se) for x in known)
    largest, elements = max(x.max_ratio for x in known), min(x.elements for x in known)
    return ErrorStatistics(*rms, *bias, *ratio, largest, elements)
