"""A case's input arrays."""

import hashlib
import math

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import DTYPES, FORMATS, Array
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.draws import Draws
from lowp_kernels.measure.kinds import KINDS
from lowp_kernels.ops.exact import chunks
from lowp_kernels.rounding import round_floats
from lowp_kernels.support.fpenv import ieee_arithmetic


def _floats(kind: str, draws: Draws) -> Array:
    values: Array = round_floats(KINDS[kind](draws), draws.source)
    # Converters disagree on a NaN's sign and payload, so the bits are set here.
    as_bits(values)[np.isnan(values)] = 2 ** (8 * values.itemsize - 1) - 1
    return values


def _integers(kind: str, draws: Draws, dtype: np.dtype[np.integer]) -> Array:
    info = np.iinfo(dtype)
    digits = info.bits - (info.min < 0)
    if kind in ("wide", "midpoints"):
        length: Array = draws.integers(1, 1, digits).astype(np.uint64)
        size: Array = (draws.bits(0) | 1 << 63) >> (64 - length)
        if kind == "midpoints":
            dropped = length - np.minimum(length, draws.result.precision)
            half = np.uint64(1) << dropped >> 1
            nudge = np.where(half > 1, draws.integers(2, -1, 1), 0).astype(np.uint64)
            size = (size >> dropped << dropped) + half + nudge
        values = size.astype(dtype)
        return values * draws.signs(3).astype(dtype) if info.min else values
    wide = np.nan_to_num(KINDS[kind](draws))
    if kind in ("normal", "one_sign", "constant", "cancelling", "special", "sparse"):
        centre = 4 if kind == "normal" and not info.min else 0
        wide = np.ldexp(wide + centre, digits - 3)
    return np.clip(np.rint(wide), info.min, np.nextafter(info.max + 1.0, 0)).astype(dtype)


@ieee_arithmetic()
def make_input(case: Case, variant: int) -> Array:
    call, dtype = case.call, DTYPES[case.dtype]
    combined = call.combined_axes
    order = [axis for axis in range(len(case.shape)) if axis not in combined] + list(combined)
    shape = [case.shape[axis] for axis in order]
    terms = math.prod(case.shape[axis] for axis in combined)
    seed = int.from_bytes(hashlib.sha256(f"{case.input}/{variant}".encode()).digest()[:8])
    source = FORMATS[case.dtype if dtype.kind not in "iu" else "float64"]

    flat = np.empty(math.prod(shape), dtype)
    for part in chunks(flat.size):
        position = np.arange(part.start, part.stop)
        row, term = np.divmod(position, terms)
        if case.input == "checker" and shape:
            term = np.sum(np.unravel_index(position, shape), axis=0)
        draws = Draws(seed, variant, row, term, terms, source, call.format)
        is_integer = dtype.kind in "iu"
        flat[part] = (
            _integers(case.input, draws, dtype) if is_integer else _floats(case.input, draws)
        )
    return np.asarray(flat.reshape(shape).transpose(np.argsort(order)), order="C")


def make_inputs(case: Case) -> list[Array]:
    """The two inputs that timed calls alternate between, in row-major order.

    Their values do not depend on the case's layout or threads.
    """
    return [make_input(case, variant) for variant in (0, 1)]


def lay_out(x: Array, layout: str) -> Array:
    """A copy of x. In channels-last, axis 1 is innermost in memory."""
    if layout == "contiguous":
        return x.copy(order="C")
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(order="C"), -1, 1)
