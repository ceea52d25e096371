"""Measure how far apart the two sides of a comparison are, over the elements that are finite."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowp_kernels.integrations.tolerances.comparer import NotExaminedError
from lowp_kernels.integrations.tolerances.operands import Pair, last_row, library_of, widened
from lowp_kernels.numbers.arrays import is_tensor

_CHUNK_ON_CPU = 1 << 15
"""Elements handled at once, so that temporaries stay in cache."""
_CHUNK_ON_GPU = 1 << 22
"""There a chunk must be worth its launches, and need little memory beside the test's own."""
_LARGE_SHARE = 1 / 8
"""Elements over this share of the largest set the suggested `rtol`. The rest may have cancelled."""


@dataclass
class Distance:
    max_ulp: float = 0.0
    """In the narrower side's format, and in its spacing at the larger of two elements."""
    largest_gap: float = 0.0
    peak: float = 0.0
    """The largest magnitude on either side."""
    last_row_peak: float = 0.0
    has_zero_side: bool = False
    rtol: float = 0.0
    atol: float = 0.0
    """With `rtol`, the tolerance that just passes, whichever side is the expected one."""
    peak_at: int = 0
    gap_at: int = 0
    """The flat indices of the largest element, and of the largest gap."""


def _common(pair: Pair) -> tuple[Any, Any]:
    """Give both sides in one shape, and on one device."""
    a, b = pair.first.array, pair.second.array
    if tensors := [x for x in (a, b) if is_tensor(x)]:
        device = max((x.device for x in tensors), key=lambda device: device.type != "cpu")
        torch = library_of(tensors[0])
        a, b = (x if is_tensor(x) else torch.tensor(widened(x)) for x in (a, b))
        a, b = (x if x.device == device else x.to(device) for x in (a, b))
        return (a, b) if a.shape == b.shape else torch.broadcast_tensors(a, b)
    return (a, b) if a.shape == b.shape else np.broadcast_arrays(a, b)  # type: ignore[return-value]


def _readable(array: Any) -> Any:
    """Widen a vector. One on the CPU becomes NumPy's, whose calls cost far less than torch's."""
    array = widened(array, to_double=False)
    return array.numpy() if is_tensor(array) and array.is_cpu else array


def _chunks(a: Any, b: Any) -> Iterator[tuple[int, Any, Any]]:
    a, b = a.reshape(-1), b.reshape(-1)
    size = _CHUNK_ON_GPU if is_tensor(a) and not a.is_cpu else _CHUNK_ON_CPU
    if len(a) <= size:
        yield 0, _readable(a), _readable(b)
        return
    for start in range(0, len(a), size):
        yield start, _readable(a[start : start + size]), _readable(b[start : start + size])


def _add_gaps(distance: Distance, pair: Pair, gaps: Any, sizes: Any, smaller: Any) -> None:
    """Add a chunk's gaps to the distance in ULPs, and to the tolerance that just passes."""
    xp, precision = library_of(gaps), pair.precision
    normal = xp.where(sizes < precision.smallest_normal, precision.smallest_normal, sizes)
    # A number is its mantissa times 2**exponent, and its spacing is eps times half that power.
    ulps = float((gaps / normal * xp.frexp(normal)[0]).max()) * 2 / precision.eps
    distance.max_ulp = max(distance.max_ulp, float(f"{ulps:.6g}"))  # float32 has no more.
    # Sides that differ by half are no longer a matter of relative error.
    is_large = (smaller > _LARGE_SHARE * distance.peak) & (gaps < smaller)
    distance.rtol = max(distance.rtol, float(xp.where(is_large, gaps / smaller, 0).max()))
    beyond = float((gaps - max(distance.rtol, precision.eps) * smaller).max())
    if beyond > precision.eps * distance.largest_gap:  # Less is the rounding of the line above.
        distance.atol = max(distance.atol, beyond)


def measure(pair: Pair) -> Distance:
    """Measure a pair's distance. Raises NotExaminedError if it has no finite element."""
    whole_a, whole_b = _common(pair)
    if not math.prod(whole_a.shape):
        raise NotExaminedError("its operands are empty")
    distance, has_finite, peak_a, peak_b = Distance(), False, 0.0, 0.0
    for start, a, b in _chunks(whole_a, whole_b):
        xp, gaps = library_of(a), abs(a - b)
        if not math.isfinite(gap := float(gaps.max())):
            is_finite = xp.isfinite(a) & xp.isfinite(b)
            if not is_finite.any():
                continue
            a, b, gaps = (xp.where(is_finite, x, 0) for x in (a, b, gaps))
            gap = float(gaps.max())
        has_finite, a, b = True, abs(a), abs(b)
        peak_a, peak_b = max(peak_a, float(a.max())), max(peak_b, float(b.max()))
        if max(peak_a, peak_b) > distance.peak:
            distance.peak = max(peak_a, peak_b)
            distance.peak_at = start + int((a if peak_a > peak_b else b).argmax())
        if gap > distance.largest_gap:
            distance.largest_gap, distance.gap_at = gap, start + int(gaps.argmax())
        if gap:
            _add_gaps(distance, pair, gaps, xp.maximum(a, b), xp.minimum(a, b))
    if not has_finite:
        raise NotExaminedError("no element is finite")
    distance.has_zero_side = not (peak_a and peak_b)
    row = abs(_readable(last_row(whole_a)))
    distance.last_row_peak = float(row.max())
    if not math.isfinite(distance.last_row_peak):
        distance.last_row_peak = float(library_of(row).where(row < math.inf, row, 0).max())
    return distance
