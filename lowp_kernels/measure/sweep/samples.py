"""A sample of a space too large to sweep: every binade alike, and the places where ops go wrong.

Its bits are the same on every machine. A change here changes the fingerprint of stored results.
"""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

import gmpy2
import numpy as np

from lowp_kernels.cases.case import Case, CaseOperand
from lowp_kernels.cases.draws import Draws
from lowp_kernels.cases.inputs import draw, draw_within, draws_for
from lowp_kernels.cases.kinds import KINDS
from lowp_kernels.numbers.arrays import as_bits
from lowp_kernels.numbers.formats import INTEGERS, Array, Format
from lowp_kernels.numbers.rounding import round_floats, spacing_at
from lowp_kernels.ops.op import Op

_SEED = 0x5EED
_PER_CONVERGENT = 128
"""Inputs for each hard pair. A pair needs slow calls to MPFR, so the rest are its neighbours."""

Recipe = Callable[[Draws], Array]
"""One operand in the source's format. `term` says which."""


def _first(d: Draws) -> Draws:
    return d.at(np.zeros_like(d.term))


def _from_fields(d: Draws, fields: Array) -> Array:
    """The sign and exponent as given, and a random fraction."""
    digits = d.source.precision - 1
    codes = fields.astype(np.uint64) << digits | d.bits(0) >> 64 - digits
    return codes.astype(f"u{d.source.dtype.itemsize}").view(d.source.dtype)


def _fields(fmt: Format) -> int:
    return 1 << fmt._bits - fmt.precision + 1


def _every_binade(d: Draws) -> Array:
    """The first operand takes them in turn, and the second at random."""
    fields = np.where(d.term == 0, d.row, d.integers(1, 0, _fields(d.source) - 1))
    return _from_fields(d, fields % _fields(d.source))


def _close_binades(d: Draws) -> Array:
    """Two operands whose exponents differ by at most the precision plus 2."""
    reach, half = d.source.precision + 2, _fields(d.source) // 2
    size = _first(d).integers(1, 0, half - 1) + d.term * d.integers(2, -reach, reach)
    return _from_fields(d, np.clip(size, 0, half - 1) + half * (d.signs(3) < 0))


def _moderate(d: Draws) -> Array:
    """The binades in which most functions are neither constant nor their argument."""
    exponent = d.integers(1, -d.source.precision - 2, 9)
    return round_floats(d.signs(2) * np.ldexp(1 + d.uniform(0), exponent), d.source)


def _near(d: Draws, centres: Array) -> Array:
    """Half are the centres themselves, and the others up to 2^12 values away."""
    steps = d.bits(4) >> 64 - 12 >> d.integers(5, 0, 11).astype(np.uint64)
    values = round_floats(centres, d.source)
    codes = as_bits(values)
    codes += np.where(d.signs(6) < 0, 0, steps.view(np.int64) * d.signs(7).astype(int)).astype(
        codes.dtype
    )
    codes &= 2**d.source._bits - 1
    return values


def _among(points: Callable[[Format], Array], d: Draws) -> Array:
    table = points(d.source)
    return _near(d, d.signs(2) * table[d.integers(1, 0, table.size - 1)])


def _edges(fmt: Format) -> Array:
    smallest = 2.0**fmt._lowest_exponent
    return np.array([0, smallest, 2.0**fmt.min_exponent, 0.5, 1, 2, fmt.max_value, np.inf])


@cache
def _octaves(fmt: Format) -> Array:
    """Where an exponential overflows, underflows or changes its binade, and halfway between."""
    halves = np.arange(2 * (fmt.precision - fmt.min_exponent + 2))
    return halves * float(gmpy2.const_log2(53)) / 2


@cache
def _right_angles(fmt: Format) -> Array:
    """For each spacing, the multiple of it that is nearest to a multiple of pi / 2."""
    quarter = Fraction(*map(int, gmpy2.const_pi(1400).as_integer_ratio())) / 2
    exponents = range(1 - fmt.precision, int(np.frexp(fmt.max_value)[1]) - fmt.precision + 1)
    limit = 2**fmt.precision - 1
    counts = [(Fraction(2) ** e / quarter).limit_denominator(limit).denominator for e in exponents]
    return np.ldexp(np.array(counts, np.float64), exponents)


def _convergents(is_angle: bool, d: Draws) -> Array:
    """Pairs whose quotient, or whose angle, is as near to a midpoint as two operands can come."""
    rows = d.row[::_PER_CONVERGENT]
    few = replace(d, row=rows, term=np.zeros_like(rows))
    values = round_floats(np.ldexp(1 + few.uniform(0) / 2, few.integers(1, -12, 1)), d.source)
    wide, found = values.astype(np.float64), []
    with gmpy2.context(precision=200):
        for value, spacing in zip(wide.tolist(), spacing_at(wide, d.source).tolist(), strict=True):
            midpoint = value + gmpy2.exp2(spacing - 1)
            exponent, digits = gmpy2.frexp(gmpy2.tan(midpoint) if is_angle else midpoint)
            ratio = Fraction(*map(int, abs(digits).as_integer_ratio()))
            best = ratio.limit_denominator(2**d.source.precision - 1)
            found.append((best.numerator * 2.0**exponent, best.denominator * gmpy2.sign(digits)))
    pairs = np.array(found, np.float64)
    operand = round_floats(pairs[:, d.term[0]], d.source).repeat(_PER_CONVERGENT)[: d.row.size]
    steps = np.arange(d.row.size) % _PER_CONVERGENT * (1 - d.term)
    as_bits(operand)[:] += steps.astype(as_bits(operand).dtype)
    return operand


def _kind(name: str) -> Recipe:
    return lambda d: draw(name, d, d.source.dtype)


_USUAL: tuple[Recipe, ...] = (
    _every_binade,
    _close_binades,
    _moderate,
    _kind("subnormal"),
    partial(_among, _edges),
)
_HARD: dict[str, Recipe] = {
    "octaves": partial(_among, _octaves),
    "right_angles": partial(_among, _right_angles),
    "near_quotients": partial(_convergents, False),
    "near_tangents": partial(_convergents, True),
    **{name: _kind(name) for name in KINDS},
}
"""Those that an op may ask for."""


def _recipes(op: Op, x: CaseOperand) -> list[Recipe]:
    if x.ends:
        return [partial(draw_within, x.ends, dtype=np.dtype(x.dtype))]
    if x.dtype in INTEGERS:
        return [partial(draw, kind, dtype=np.dtype(x.dtype)) for kind in ("wide", "midpoints")]
    assert op.elementwise
    return [*_USUAL, *(_HARD[name] for name in op.elementwise.hard_inputs)]


@np.errstate(all="ignore")
def sample(case: Case, start: int, count: int) -> list[Array]:
    """The operands of one block, in which each recipe has an equal part."""
    found, terms = [], len(case.operands)
    for term, x in enumerate(case.operands):
        recipes, make_draws = _recipes(case.definition, x), draws_for(case, x.dtype)
        parts = np.array_split(np.arange(start, start + count), len(recipes))
        pieces = [
            recipe(make_draws(_SEED, 0, rows, np.full_like(rows, term), terms))
            for recipe, rows in zip(recipes[:count], parts, strict=False)
        ]
        found.append(np.concatenate(pieces))
    return found
