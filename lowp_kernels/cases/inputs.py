"""A case's input arrays: drawn from a seed or read from a file, and laid out for a kernel.

Stored fingerprints hash these arrays, so their bits must never change, nor differ between machines.
A *kind* is a generator of kinds.py, or a file. A case has two inputs, its *variants* 0 and 1.
`Draws` gives random numbers by position, and its methods' first argument picks a separate stream.
An operand's `ends`, if it has any, are the half-open range of its integers, such as indices.
"""

import hashlib
import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import chunks
from lowp_kernels.cases.case import LAYOUTS, Case, CaseOperand
from lowp_kernels.cases.data_files import data_for, file_text
from lowp_kernels.cases.draws import Draws
from lowp_kernels.cases.kinds import KINDS
from lowp_kernels.cases.label import FILE
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import ALL_FLOATS, FLOATS, FORMATS, Array
from lowp_kernels.numbers.rounding import round_floats
from lowp_kernels.numbers.trees import map_leaves
from lowp_kernels.ops.op import CaseError
from lowp_kernels.ops.quantize.reference import quantize
from lowp_kernels.support.fpenv import ieee_arithmetic

_WITHOUT_CHANCE = ("constant", "checker")
"""The kinds that draw no random number."""


def _floats(kind: str, draws: Draws) -> Array:
    """Draw floats of a kind, rounded to the operand's format, which is `draws.source`.

    A format that lacks zero has no sign either, so it gets the magnitudes.
    """
    wide, fmt = KINDS[kind](draws), draws.source
    values: Array = round_floats(np.abs(wide) if fmt._lacks == "zero" else wide, fmt)
    if fmt.name in FLOATS:  # Converters disagree on their NaNs' signs and payloads.
        as_bits(values)[np.isnan(values)] = 2 ** (8 * values.itemsize - 1) - 1
    return values


def _integers(kind: str, draws: Draws, dtype: np.dtype[Any]) -> Array:
    """Draw integers: the floats of the same kind, scaled or clamped to the format's range."""
    info = np.iinfo(dtype)
    digits = info.bits - (info.min < 0)
    # These two kinds make every bit length equally likely. `midpoints` then replaces the bits that
    # the result's format drops by exactly half a ULP, or by 1 more or less.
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
        # These kinds are of order 1, so 8 maps to the range's top, and 4 to an unsigned middle.
        centre = 4 if kind == "normal" and not info.min else 0
        wide = np.ldexp(wide + centre, digits - 3)
    return np.clip(np.rint(wide), info.min, np.nextafter(info.max + 1.0, 0)).astype(dtype)


def draw(kind: str, draws: Draws, dtype: np.dtype[np.generic]) -> Array:
    """Draw values of a kind of input, such as `normal`, in a format of floats or integers."""
    return _integers(kind, draws, dtype) if dtype.kind in "iu" else _floats(kind, draws)


def draw_within(ends: tuple[int, int], draws: Draws, dtype: np.dtype[np.generic]) -> Array:
    """Draw integers from the first end up to just before the second, about equally likely."""
    steps = draws.bits(0) % np.uint64(min(ends[1] - ends[0], 2**64 - 1))
    return (steps + np.uint64(ends[0] % 2**64)).astype(dtype)


def draws_for(case: Case, dtype: str) -> Callable[..., Draws]:
    """Give `Draws` with the formats of this operand and of the case's result filled in."""
    source, result = FORMATS[dtype if dtype in ALL_FLOATS else "float64"], case.call.format
    return partial(Draws, source=source, result=result if result._is_rounded else source)


def _from_file(x: CaseOperand, variant: int) -> Array:
    data = data_for(x.input, x.dtype, x.shape)
    if x.ends and data.size and not x.ends[0] <= data.min() <= data.max() < x.ends[1]:
        held = f"{data.min()} to {data.max()}"
        raise ValueError(f"{file_text(x.input)} holds {held}, outside the range {x.ends}")
    # The second input is the first in reverse.
    return np.asarray(np.flip(data) if variant else data, order="C")


def _generated(case: Case, x: CaseOperand, number: int, variant: int, draw_number: int) -> Array:
    """Generate one operand. `number` is 0 for the main operand, and counts the others from 1.

    An elementwise op's operands are drawn as the terms of one row, so they share a seed.
    """
    op, dtype, make_draws = case.definition, np.dtype(x.dtype), draws_for(case, x.dtype)
    # The elements that meet in one result form a row, so that a kind can make them cancel.
    combined = () if number else case.call.combined_axes
    order = [axis for axis in range(len(x.shape)) if axis not in combined] + list(combined)
    shape = [x.shape[axis] for axis in order]
    row_length = math.prod(x.shape[axis] for axis in combined)
    terms, first_term, label = row_length, 0, variant + 2 * number
    if op.elementwise:
        terms, first_term, label = row_length * len(op.operands), number, variant
    name = f"{x.input}/{label}/{draw_number}" if draw_number else f"{x.input}/{label}"
    seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])

    flat = np.empty(math.prod(shape), dtype)
    for part in chunks(flat.size):
        position = np.arange(part.start, part.stop)
        row, term = np.divmod(position, row_length)
        if x.input == "checker" and shape:  # It alternates with the sum of the indices.
            term = np.sum(np.unravel_index(position, shape), axis=0)
        draws = make_draws(seed, variant, row, term + first_term, terms)
        flat[part] = draw_within(x.ends, draws, dtype) if x.ends else draw(x.input, draws, dtype)
    if op.domain_start is not None and x.input != "special":
        # Values outside the domain, as for a logarithm, would make most results NaN.
        flat = np.where(flat <= op.domain_start, np.abs(flat), flat)
    return np.asarray(flat.reshape(shape).transpose(np.argsort(order)), order="C")


def rescaled(x: Array, seed: str) -> Array:
    """Multiply floats by one factor between ½ and 1, so that every rounding falls anew."""
    if x.dtype.name not in ALL_FLOATS:
        return x
    factor = random.Random(seed).uniform(0.5, 1)
    return np.asarray(round_floats(x.astype(np.float64) * factor, FORMATS[x.dtype.name]))


@ieee_arithmetic()
def make_input(case: Case, variant: int, draw_number: int = 0) -> list[Array]:
    """Make the operands, in row-major order. Timed calls alternate between variants 0 and 1.

    Their values do not depend on the case's layout or threads. A `draw_number` above 0 gives other
    inputs of the same kind. Raises CaseError.
    """
    op, made = case.definition, []
    if problem := op.unknown_operand(case.options):
        raise CaseError(problem)
    numbered = sorted(op.operands, key=lambda name: name != op.main)
    for x in case.operands:
        try:
            if x.input.startswith(FILE):
                made.append(_from_file(x, variant))
            else:
                made.append(_generated(case, x, numbered.index(x.name), variant, draw_number))
            if draw_number and x.input.startswith((FILE, *_WITHOUT_CHANCE)):
                made[-1] = rescaled(made[-1], f"{x.name}/{variant}/{draw_number}")
        except ValueError as error:
            raise CaseError(f"operand {x.name} of {op.name}: {error}") from None
    return made


def lay_out(x: Array, layout: str) -> Array:
    """Copy x. Innermost in memory is axis 1 in channels-last, and axis -2 if it is transposed."""
    if layout == "contiguous" or x.ndim < LAYOUTS[layout]:
        return x.copy(order="C")
    axis = 1 if layout == "channels_last" else -2
    return np.moveaxis(np.moveaxis(x, axis, -1).copy(order="C"), -1, axis)


def quantized(case: Case, operands: Sequence[Array]) -> list[Any]:
    """Turn each operand that the case gives a scheme into a `Quantized`."""
    pairs = zip(operands, case.operands, strict=True)
    return [quantize(x, about.scheme, about.axis) if about.scheme else x for x, about in pairs]


def laid_out(case: Case, operands: Sequence[Array]) -> list[Any]:
    """Copy the operands as a kernel gets them: quantized, and in their layouts."""
    pairs = zip(quantized(case, operands), case.operands, strict=True)
    return [map_leaves(partial(lay_out, layout=about.layout), x) for x, about in pairs]
