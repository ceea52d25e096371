"""The RMS and the bias of a result's error in ULPs, each with its standard error.

Neighbouring elements' errors may go together, so standard errors are taken over blocks.
An `Exact` holds each true value as `rounded + offset * 2**spacing`, where 2**spacing is one ULP.
Its `scaled_spacing` is that of the op's result on |inputs|, which cancellation cannot shrink.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lowp_kernels.accuracy.exact import CHUNK, Exact
from lowp_kernels.accuracy.figures import BLOCKS, ErrorFigures
from lowp_kernels.numbers.formats import Array
from lowp_kernels.support.fpenv import ieee_arithmetic

_SAMPLE = 4096
"""The typical spacing is the median of about this many elements."""
_LARGEST_ULP = 1e30
"""Errors are clipped here, so that their squares add up without overflow."""


def _typical_spacing(exact: Exact) -> int:
    step = max(exact.rounded.size // _SAMPLE, 1) | 1  # An even step might meet only a few columns.
    spacings = exact.scaled_spacing[::step]
    nonzero = spacings[exact.rounded[::step] != 0]
    return int(np.median(nonzero if nonzero.size else spacings))


def _sums(got: Array, exact: Exact, part: slice, typical: int) -> tuple[float, ...]:
    """Add up 1, e, e², (we)² and w² over a chunk, and find the largest |we| and w.

    An element's error in ULPs is e. Its weight w is 1, or less where its spacing is finer than the
    typical one or than its scaled one, as it is where terms cancel.
    """
    rounded, offset = exact.rounded[part].astype(np.float64), exact.offset[part]
    spacing, got = exact.spacing[part].astype(np.int32), got.astype(np.float64)
    is_counted = np.isfinite(got) & np.isfinite(rounded) & ~exact.overflowed[part]
    errors = np.clip(np.ldexp(got - rounded, -spacing) - offset, -_LARGEST_ULP, _LARGEST_ULP)
    # An error is positive away from zero, by the sign of the exact value, or at zero by its own.
    errors *= np.sign(np.where(rounded == 0, np.where(offset == 0, got, offset), rounded))
    errors[~is_counted] = 0
    weights = np.ldexp(1.0 * is_counted, spacing - np.maximum(exact.scaled_spacing[part], typical))
    weighted = np.abs(errors) * weights
    squares = (np.square(x).sum() for x in (errors, weighted, weights))
    return is_counted.sum(), errors.sum(), *squares, weighted.max(), weights.max()


def _ratio(numerators: Array, denominators: Array) -> tuple[float, float]:
    """Divide one sum over blocks by another, and give the ratio's standard error too."""
    if not (total := float(denominators.sum())):
        return 0.0, 0.0
    ratio, count = float(numerators.sum()) / total, numerators.size
    residuals = (numerators - ratio * denominators) / total
    return ratio, math.sqrt(np.square(residuals).sum() * count / max(count - 1, 1))


def _root(mean: float, standard_error: float) -> tuple[float, float]:
    """Give the square root of a mean, and its standard error to first order."""
    return math.sqrt(mean), standard_error / (2 * math.sqrt(mean)) if mean else 0.0


@ieee_arithmetic()
def with_statistics(error: ErrorFigures, result: Array, exact: Exact) -> ErrorFigures:
    """Add the RMS and the bias, unless the result holds indices or has no finite element."""
    flat = result.reshape(-1)
    if not flat.size or not exact.format._is_rounded:
        return error
    count, typical = min(flat.size, BLOCKS), _typical_spacing(exact)
    blocks = []
    for start, stop in pairwise(flat.size * np.arange(count + 1) // count):
        parts = (slice(at, min(at + CHUNK, stop)) for at in range(start, stop, CHUNK))
        sums = np.array([_sums(flat[part], exact, part, typical) for part in parts])
        blocks.append([*sums[:, :5].sum(0), *sums[:, 5:].max(0)])
    counts, errors, squares, weighted, weights, largest, heaviest = np.array(blocks).T
    if not weights.any():
        return error
    # The ratios are to correct rounding, whose errors reach 1/2 and have a mean square of 1/12.
    figures = {"max_ratio": 2 * largest.max() / heaviest.max()}
    figures["rms_ulp"], figures["rms_ulp_se"] = _root(*_ratio(squares, counts))
    figures["bias_ulp"], figures["bias_ulp_se"] = _ratio(errors, counts)
    figures["rms_ratio"], figures["rms_ratio_se"] = _root(*_ratio(weighted, weights / 12))
    # Six digits are kept, as sums differ in their last bits between machines.
    shortened = {name: float(f"{value:.6g}") for name, value in figures.items()}
    return replace(error, elements=int(counts.sum()), **shortened)  # type: ignore[arg-type]
