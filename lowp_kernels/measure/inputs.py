"""A case's input arrays."""

import hashlib
import math
from typing import Any

import numpy as np

from lowp_kernels.arrays import as_bits
from lowp_kernels.formats import DTYPES, FORMATS, Array
from lowp_kernels.measure.case import Case
from lowp_kernels.measure.data_files import data_for
from lowp_kernels.measure.draws import Draws
from lowp_kernels.measure.kinds import KINDS
from lowp_kernels.measure.label import FILE
from lowp_kernels.ops import OPS
from lowp_kernels.ops.definition import Shape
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


def draw(kind: str, draws: Draws, dtype: np.dtype[Any]) -> Array:
    return _integers(kind, draws, dtype) if dtype.kind in "iu" else _floats(kind, draws)


def _operand(case: Case, variant: int, own_shape: Shape, number: int) -> Array:
    """To the kinds, the two operands of an elementwise op are the two terms of each result."""
    call, dtype = case.call, DTYPES[case.dtype]
    if case.input.startswith(FILE) and not number:
        data = data_for(case.input, case.dtype, own_shape)
        return np.asarray(np.flip(data) if variant else data, order="C")
    is_paired = OPS[case.op].is_elementwise
    combined = () if number else call.combined_axes
    order = [axis for axis in range(len(own_shape)) if axis not in combined] + list(combined)
    shape = [own_shape[axis] for axis in order]
    own_terms = math.prod(own_shape[axis] for axis in combined)
    terms = own_terms * (len(case.shapes) if is_paired else 1)
    kind, label = "normal" if case.input.startswith(FILE) else case.input, variant
    if number and not is_paired:
        number, label = 0, variant + 2
    seed = int.from_bytes(hashlib.sha256(f"{kind}/{label}".encode()).digest()[:8])
    source = FORMATS[case.dtype if dtype.kind not in "iu" else "float64"]

    flat = np.empty(math.prod(shape), dtype)
    for part in chunks(flat.size):
        position = np.arange(part.start, part.stop)
        row, term = np.divmod(position, own_terms)
        if case.input == "checker" and shape:
            term = np.sum(np.unravel_index(position, shape), axis=0)
        draws = Draws(seed, variant, row, term + number, terms, source, call.format)
        flat[part] = draw(kind, draws, dtype)
    if OPS[case.op].needs_positive and case.input != "special":
        flat = np.abs(flat)
    return np.asarray(flat.reshape(shape).transpose(np.argsort(order)), order="C")


@ieee_arithmetic()
def make_input(case: Case, variant: int) -> Array:
    """`Case.operands` takes it apart."""
    made = [_operand(case, variant, shape, n) for n, shape in enumerate(case.shapes)]
    return made[0] if len(made) == 1 else np.concatenate(made, axis=None)


def make_inputs(case: Case) -> list[Array]:
    """The two inputs that timed calls alternate between, in row-major order.

    Their values do not depend on the case's layout or threads.
    """
    return [make_input(case, variant) for variant in (0, 1)]


def lay_out(x: Array, layout: str) -> Array:
    """A copy of x. In channels-last, axis 1 is innermost in memory."""
    if layout == "contiguous" or x.ndim < 3:
        return x.copy(order="C")
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(order="C"), -1, 1)
