"""Draw a sweep's sample: from every binade alike, and from the places where ops go wrong.

A *recipe* gives one operand in the format `d.source`, from the random numbers `d`. There `d.row`
numbers the inputs, and `d.term` is the operand's position. The first argument of `d.bits`,
`d.integers`, `d.signs` and `d.uniform` only picks an independent stream of numbers.

The bits are the same on every machine. Changing a recipe changes stored results' fingerprints.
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
_PER_HARD_PAIR = 128  # Inputs made from each of `_hard_pairs`, which need slow calls to MPFR.
Recipe = Callable[[Draws], Array]


def _in_binades(d: Draws, binades: Array) -> Array:
    """Draw values whose sign and exponent bits are `binades`, with random fractions."""
    digits = d.source.precision - 1
    codes = binades.astype(np.uint64) << digits | d.bits(0) >> 64 - digits
    return codes.astype(f"u{d.source.dtype.itemsize}").view(d.source.dtype)


def _binade_count(fmt: Format) -> int:
    """Count the values of the sign and exponent bits together."""
    return 1 << fmt._bits - fmt.precision + 1


def _every_binade(d: Draws) -> Array:
    """Take the binades in turn for the first operand, and at random for the second."""
    binades = np.where(d.term == 0, d.row, d.integers(1, 0, _binade_count(d.source) - 1))
    return _in_binades(d, binades % _binade_count(d.source))


def _close_binades(d: Draws) -> Array:
    """Draw operands within precision + 2 binades of each other, where both can affect a sum."""
    reach = d.source.precision + 2
    half = _binade_count(d.source) // 2
    size = d.per_row().integers(1, 0, half - 1) + d.term * d.integers(2, -reach, reach)
    return _in_binades(d, np.clip(size, 0, half - 1) + half * (d.signs(3) < 0))


def _moderate(d: Draws) -> Array:
    """Draw from the binades in which most functions are neither constant nor their argument."""
    exponent = d.integers(1, -d.source.precision - 2, 9)  # The ends are rough choices.
    return round_floats(d.signs(2) * np.ldexp(1 + d.uniform(0), exponent), d.source)


def _near(points: Callable[[Format], Array], d: Draws) -> Array:
    """Draw from the points, with either sign, and move half of them up to 2^12 values away."""
    table = points(d.source)
    values = round_floats(d.signs(2) * table[d.integers(1, 0, table.size - 1)], d.source)
    # Twelve random bits, shifted down at random, make short moves as common as long ones.
    distance = d.bits(4) >> 64 - 12 >> d.integers(5, 0, 11).astype(np.uint64)
    steps = np.where(d.signs(6) < 0, 0, distance.view(np.int64) * d.signs(7).astype(int))
    codes = as_bits(values)
    codes += steps.astype(codes.dtype)
    codes &= 2**d.source._bits - 1
    return values


def _edges(fmt: Format) -> Array:
    smallest = 2.0**fmt._lowest_exponent
    return np.array([0, smallest, 2.0**fmt.min_exponent, 0.5, 1, 2, fmt.max_value, np.inf])


@cache
def _octaves(fmt: Format) -> Array:
    """List the multiples of log(2) / 2. At every second one, exp changes its binade."""
    halves = np.arange(2 * (fmt.precision - fmt.min_exponent + 2))
    return halves * float(gmpy2.const_log2(53)) / 2


@cache
def _right_angles(fmt: Format) -> Array:
    """List for each ULP the multiple of it that is nearest to a multiple of pi / 2."""
    # 1400 bits cover float64's largest exponent, 1024, and twice its precision, with some to spare.
    # The denominator of the best fraction for ULP / (pi / 2) is the wanted count of ULPs.
    quarter = Fraction(*map(int, gmpy2.const_pi(1400).as_integer_ratio())) / 2
    exponents = range(1 - fmt.precision, int(np.frexp(fmt.max_value)[1]) - fmt.precision + 1)
    limit = 2**fmt.precision - 1
    counts = [(Fraction(2) ** e / quarter).limit_denominator(limit).denominator for e in exponents]
    return np.ldexp(np.array(counts, np.float64), exponents)


def _hard_pairs(is_angle: bool, d: Draws) -> Array:
    """Draw pairs whose quotient, or angle, is as near to a rounding tie as two values can come.

    Each pair is the best fraction for a random midpoint between two values, or for its tangent. The
    midpoints lie from 2^-12 to 3, below pi, and 200 bits are ample for the fraction. A negative
    tangent gives atan2 a negative second operand. A fraction is slow to find, so only one input in
    `_PER_HARD_PAIR` is that hard. The others step its first operand, and are ordinary inputs.
    """
    rows = d.row[::_PER_HARD_PAIR]
    few = replace(d, row=rows, term=np.zeros_like(rows))
    values = round_floats(np.ldexp(1 + few.uniform(0) / 2, few.integers(1, -12, 1)), d.source)
    wide = values.astype(np.float64)
    pairs = []
    with gmpy2.context(precision=200):
        for value, spacing in zip(wide.tolist(), spacing_at(wide, d.source).tolist(), strict=True):
            midpoint = value + gmpy2.exp2(spacing - 1)
            exponent, digits = gmpy2.frexp(gmpy2.tan(midpoint) if is_angle else midpoint)
            ratio = Fraction(*map(int, abs(digits).as_integer_ratio()))
            best = ratio.limit_denominator(2**d.source.precision - 1)
            pairs.append((best.numerator * 2.0**exponent, best.denominator * gmpy2.sign(digits)))
    column = np.array(pairs, np.float64)[:, d.term[0]]
    operand = round_floats(column, d.source).repeat(_PER_HARD_PAIR)[: d.row.size]
    steps = np.arange(d.row.size) % _PER_HARD_PAIR * (1 - d.term)  # Only the first operand moves.
    as_bits(operand)[:] += steps.astype(as_bits(operand).dtype)
    return operand


def _of_kind(kind: str, d: Draws) -> Array:
    return draw(kind, d, d.source.dtype)


_USUAL = _every_binade, _close_binades, _moderate, partial(_of_kind, "subnormal")
_HARD: dict[str, Recipe] = {
    "octaves": partial(_near, _octaves),
    "right_angles": partial(_near, _right_angles),
    "near_quotients": partial(_hard_pairs, False),
    "near_tangents": partial(_hard_pairs, True),
    **{name: partial(_of_kind, name) for name in KINDS},
}
"""The recipes that an op may name in its `hard_inputs`. `KINDS` are the cases' kinds of input."""


def _recipes(op: Op, operand: CaseOperand) -> list[Recipe]:
    dtype = np.dtype(operand.dtype)
    if operand.ends:  # Integers within a declared range.
        return [partial(draw_within, operand.ends, dtype=dtype)]
    if operand.dtype in INTEGERS:
        return [partial(draw, kind, dtype=dtype) for kind in ("wide", "midpoints")]
    assert op.elementwise
    return [*_USUAL, partial(_near, _edges), *(_HARD[name] for name in op.elementwise.hard_inputs)]


@np.errstate(all="ignore")
def sample(case: Case, start: int, count: int) -> list[Array]:
    """Draw the operands of `count` inputs from number `start` on, an equal part by each recipe."""
    arrays = []
    for term, operand in enumerate(case.operands):
        recipes = _recipes(case.definition, operand)
        make_draws = draws_for(case, operand.dtype)
        parts = np.array_split(np.arange(start, start + count), len(recipes))
        pieces = [
            # The arguments are the seed, a case's first input (0), `row`, `term` and the arity.
            recipe(make_draws(_SEED, 0, rows, np.full_like(rows, term), len(case.operands)))
            for recipe, rows in zip(recipes[:count], parts, strict=False)
        ]
        arrays.append(np.concatenate(pieces))
    return arrays
