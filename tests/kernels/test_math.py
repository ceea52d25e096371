"""The values of the math functions and of arithmetic."""

import itertools
import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from scipy import special

import lowp_kernels as lk
from tests import math_oracle
from tests.conftest import CPP
from tests.math_oracle import BINARY, NARROW, UNARY, edges, rounded
from tests.oracle import FLOATS, GFLOAT, array, assert_same, every_value, random_bits, wide
from tests.project.conftest import ROOT

FAST = [op for op in [*UNARY, "atan2"] if op != "sqrt"]


def operands_for(op, dtype, count):
    """Edges, the whole range, the range where functions bend, and short numbers."""
    rng = np.random.default_rng(0)
    grid = list(itertools.product(edges(dtype), repeat=1 + (op in BINARY)))
    made = []
    for column in zip(*grid, strict=True):
        bending = rng.standard_normal(count) * 2.0 ** rng.integers(-30, 8, count)
        short = rng.integers(-15, 16, count) * 2.0 ** rng.integers(-30, 6, count)
        usual = np.concatenate([rng.standard_normal(count), bending, short]).astype(dtype)
        made.append(np.concatenate([np.array(column), random_bits(rng, (count,), dtype), usual]))
    return made


@pytest.mark.parametrize(
    ("op", "dtype", "operands", "right"),
    [
        ("atan2", "float32", (3, 3), 0.7853981852531433),
        ("sigmoid", "float32", (0.3125,), 0.5774953365325928),
        ("erf", "bfloat16", (float.fromhex("0x1.c4p-126"),), float.fromhex("0x1.fep-126")),
        ("sigmoid", "bfloat16", (-90,), float.fromhex("0x1.2p-130")),
        ("sin", "float32", (2.0**100,), -0.872183620929718),
        ("log1p", "float32", (float.fromhex("0x1.800006p-21"),), float.fromhex("0x1.7ffffep-21")),
    ],
)
def test_inputs_that_others_get_wrong(exact_backend, op, dtype, operands, right):
    got = getattr(lk, op)(*(array([x] * 65, dtype) for x in operands), backend=exact_backend)
    assert_same(got, array([right] * 65, dtype))


@pytest.mark.parametrize("accuracy", ["exact", "fast"])
@pytest.mark.parametrize(
    ("op", "pairs"),
    [
        ("expm1", [(-math.inf, -1), (-3e38, -1), (-18, -1), (89, math.inf), (3e38, math.inf)]),
        ("log1p", [(-math.inf, math.nan), (-1 - 2.0**-23, math.nan), (-1, -math.inf)]),
    ],
)
def test_expm1_and_log1p_at_zero_and_at_their_limits(exact_backend, op, pairs, accuracy):
    unchanged = [0.0, -0.0, 2.0**-149, -(2.0**-149), 1e-20, -1e-20, math.inf, math.nan]
    x, right = np.float32([*pairs, *zip(unchanged, unchanged, strict=True)]).T
    assert_same(getattr(lk, op)(x, backend=exact_backend, accuracy=accuracy), right)


@pytest.mark.parametrize("op", ["expm1", "log1p"])
def test_small_inputs_whose_second_term_makes_a_tie(exact_backend, op):
    """For many of these x + x^2 / 2 or x - x^2 / 2 is a midpoint, and the third term decides."""
    x = np.float32(np.arange(-63, 64, 2)[:, None] * 2.0 ** np.arange(-30, -15)).ravel()
    assert_same(getattr(lk, op)(x, backend=exact_backend), rounded(op, x))


def hard_for_rsqrt(dtype, count):
    """Powers of two and their neighbours, subnormals, and inputs with a result near a midpoint."""
    info, rng = np.finfo(dtype), np.random.default_rng(3)
    word = f"u{info.bits // 8}"
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp)).astype(dtype)
    neighbours = (powers.view(word)[:, None] + np.arange(7, dtype=word) - 3).ravel().view(dtype)
    subnormal = rng.integers(1, 2**info.nmant, count).astype(word).view(dtype)
    # Next to 1, the series 1 + k/2 + 3k^2/8 puts a result within k^2 of a midpoint or a number.
    near_one = (1 + np.arange(-count // 4, count // 4) * float(info.epsneg)).astype(dtype)
    scales = np.ldexp(1.0, 2 * rng.integers(-60, 60, near_one.size)).astype(dtype)
    return np.concatenate([neighbours, subnormal, near_one, near_one * scales, edges(dtype)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rsqrt_of_hard_inputs(every_exact_backend, dtype):
    x = hard_for_rsqrt(dtype, 2000)
    expected = rounded("rsqrt", x)
    with np.errstate(all="ignore"):
        assert np.count_nonzero((1 / np.sqrt(x) != expected) & (x > 0)) > 500
    for backend in every_exact_backend():
        if (backend, dtype) != ("cpp", "float64"):
            assert_same(lk.rsqrt(x, backend=backend), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_rsqrt_at_its_limits_and_between_midpoints_in_fractions(exact_backend, dtype):
    limits = array([0.0, -0.0, math.inf, -1, -math.inf, math.nan], dtype)
    expected = array([math.inf, -math.inf, 0.0, math.nan, math.nan, math.nan], dtype)
    assert_same(lk.rsqrt(limits, backend=exact_backend), expected)
    x = array(np.random.default_rng(0).uniform(1.01, 3.9, 300), dtype)
    half_ulp = Fraction(1, 2 ** (GFLOAT[dtype].precision + 1))  # Each result is from 1/2 to 1.
    for value, root in zip(wide(x), wide(lk.rsqrt(x, backend=exact_backend)), strict=True):
        below, above = Fraction(root) - half_ulp, Fraction(root) + half_ulp
        assert below**2 < 1 / Fraction(value) < above**2


def test_rsqrt_of_every_float32_significand(cpp):
    """Other normal inputs are these times a power of four. Python's integers decide near ties."""
    x = np.arange(*np.float32([1, 4]).view(np.uint32), dtype=np.uint32).view(np.float32)
    got = lk.rsqrt(x, backend=cpp)
    distance = np.abs(1 / np.sqrt(wide(x)) - got) * 2.0**24
    assert distance.max() < 0.5 + 2**-20
    (near,) = np.nonzero(distance > 0.5 - 2**-20)
    assert near.size > 10
    for square, root in zip(wide(x[near]) * 2**23, wide(got[near]) * 2**25, strict=True):
        assert (int(root) - 1) ** 2 * int(square) < 2**73 < (int(root) + 1) ** 2 * int(square)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op", UNARY)
def test_every_narrow_input(every_exact_backend, op, dtype):
    x, expected = every_value(dtype), math_oracle.on_every_value(op, dtype)
    for backend in every_exact_backend():
        assert_same(getattr(lk, op)(x, backend=backend), expected)
    assert lk.ulp_error(expected, lk.reference(op, x)).misrounded == 0


@pytest.mark.parametrize("dtype", NARROW[:2])
@pytest.mark.parametrize("op", BINARY)
def test_every_float8_pair(every_exact_backend, op, dtype):
    x = every_value(dtype)
    expected = rounded(op, x.repeat(256), np.tile(x, 256)).reshape(256, 256)
    for backend in every_exact_backend():
        assert_same(getattr(lk, op)(x[:, None], x, backend=backend), expected)
    assert lk.ulp_error(expected, lk.reference(op, x[:, None], x)).misrounded == 0


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *itertools.product(UNARY, ["float32", "float64"]),
        *itertools.product(BINARY, ["bfloat16", "float16", "float32", "float64"]),
    ],
)
def test_the_whole_range(every_exact_backend, op, dtype):
    operands = operands_for(op, dtype, 300 if dtype == "float64" else 4000)
    expected = rounded(op, *operands)
    for backend in [None] if dtype == "float64" else every_exact_backend():
        assert_same(getattr(lk, op)(*operands, backend=backend), expected)
    assert lk.ulp_error(expected, lk.reference(op, *operands)).misrounded == 0


@pytest.mark.parametrize("op", [op for op in UNARY if op != "sqrt"])
def test_float32_results_next_to_a_midpoint(every_exact_backend, op):
    """About one input in 100,000 leaves cpp's first stage open."""
    rng = np.random.default_rng(1)
    x = np.float32(rng.standard_normal(1 << 21) * 2.0 ** rng.integers(-8, 5, 1 << 21))
    if op in ("sin", "cos", "tan", "atan", "log", "log1p", "rsqrt"):
        x[::4] *= np.float32(2.0 ** rng.integers(0, 120, 1 << 19))
    near = {"erf": special.erf, "sigmoid": special.expit, "rsqrt": lambda x: x**-0.5}
    with np.errstate(all="ignore"):
        tail = (near.get(op) or getattr(np, op))(wide(x)).view(np.int64) % 2**29
    x = x[np.abs(tail - 2**28) < 2**14]
    assert x.size > 30
    for backend in every_exact_backend():
        assert_same(getattr(lk, op)(x, backend=backend), rounded(op, x))


@pytest.mark.parametrize("op", ["exp", "sigmoid"])
def test_subnormal_float32_results_next_to_a_midpoint(every_exact_backend, op):
    """Their midpoints are not where the bits that a normal result drops would put them."""
    x = np.arange(*np.float32([-87.4, -104]).view(np.uint32), dtype=np.uint32).view(np.float32)
    distance = np.abs(np.exp(wide(x)) * 2.0**149 % 1 - 0.5) / (np.exp(wide(x)) * 2.0**149)
    x = x[np.argsort(distance)[:200]]
    for backend in every_exact_backend():
        assert_same(getattr(lk, op)(x, backend=backend), rounded(op, x))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_angles_within_the_fast_bound_of_a_midpoint(every_exact_backend, dtype):
    y, x = array(np.random.default_rng(2).standard_normal((2, 1 << 22)), dtype)
    dropped = 2 ** (16 if dtype == "bfloat16" else 13)
    tail = np.float32(np.arctan2(wide(y), wide(x))).view(np.int32) % dropped
    near = np.flatnonzero(np.abs(tail - dropped // 2) <= 2)[:1500]
    assert near.size > 100
    # Apart, so that no neighbour sends them to the exact kernel.
    ys, xs = np.ones((2, near.size, 64), dtype)
    ys[:, 0], xs[:, 0] = y[near], x[near]
    for backend in every_exact_backend():
        assert_same(lk.atan2(ys, xs, backend=backend)[:, 0], rounded("atan2", y[near], x[near]))


def test_angles_that_float64_cannot_round(every_exact_backend):
    y, x = math_oracle.hard_angles(6000)
    expected = rounded("atan2", y, x)
    twice = np.float32(rounded("atan2", wide(y), wide(x)))
    assert np.count_nonzero(twice != expected) > 50
    for backend in every_exact_backend():
        assert_same(lk.atan2(y, x, backend=backend), expected)
    exact = lk.reference("atan2", y, x)
    assert lk.ulp_error(twice, exact).misrounded == np.count_nonzero(twice != expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_tiny_angle_is_below_its_tangent(exact_backend, dtype):
    """y / x is the midpoint of one and two subnormal steps, where a tie would round up."""
    step = GFLOAT[dtype].smallest
    y, x = array([3 * step, -3 * step], dtype), array([2, 2], dtype)
    got = lk.atan2(y, x, backend=exact_backend if dtype != "float64" else "numpy")
    assert_same(got, array([step, -step], dtype))


@pytest.mark.parametrize("op", ["sin", "cos", "tan"])
def test_floats_nearest_to_a_multiple_of_a_right_angle(exact_backend, op):
    quarter = math_oracle.true_value("atan", math.inf, bits=400)
    x = np.float32(
        [math.ldexp(math_oracle.convergents(2**e / quarter % 1, 2**24)[1], e) for e in range(105)]
    )
    assert np.abs(np.sin(2 * wide(x))).min() < 1e-8
    assert_same(getattr(lk, op)(x, backend=exact_backend), rounded(op, x))


def fast_bound(op):
    from lowp_backends.cpp.library import native

    return native.fast_bound(native.FUNCTIONS.index(op))


@pytest.mark.skipif(not CPP, reason="cpp is not built")
def test_cuda_lists_the_functions_and_types_that_the_headers_define():
    from lowp_backends.cpp.library import native
    from lowp_backends.cuda import declarations

    compiled = {
        name: (native.operands_of(number), native.fast_bound(number))
        for number, name in enumerate(native.FUNCTIONS)
        if native.fast_bound(number)
    }
    assert {f.name: (f.operands, f.fast_ulp) for f in declarations.FUNCTIONS} == compiled
    assert {name: number for number, name in enumerate(native.TYPES)} == declarations.TYPES


@pytest.mark.parametrize("op", FAST)
def test_fast_kernels_keep_their_bounds_wherever_an_element_lies(compiled, op):
    operands = operands_for(op, "float32", 20000)
    got = getattr(lk, op)(*operands, backend=compiled, accuracy="fast")
    assert lk.ulp_error(got, lk.reference(op, *operands)).max_ulp <= fast_bound(op) <= 4
    order = np.random.default_rng(0).permutation(got.size)
    shuffled = getattr(lk, op)(*(x[order] for x in operands), backend=compiled, accuracy="fast")
    assert_same(shuffled, got[order])
    is_edge = np.logical_or.reduce([(x == 0) | ~np.isfinite(x) for x in operands])
    assert_same(got[is_edge], rounded(op, *(x[is_edge] for x in operands)))
    assert op not in ("sin", "cos", "tanh", "erf", "sigmoid") or np.nanmax(np.abs(got)) == 1
    assert op != "expm1" or np.nanmin(got) == -1


@pytest.mark.parametrize("step", [1021, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.skipif(not CPP, reason="cpp is not built")
def test_the_bound_of_fast_atan2_holds_for_every_quotient(step):
    """Its result depends only on the octant and on the rounded quotient of the lesser operand by
    the greater, so that covers all pairs. Below 2^-27 the quotient or a constant is the result."""
    first, last = np.float32([2.0**-27, 1]).view(np.int32)
    for start in range(first, last + 1, step << 20):
        r = np.arange(start, min(start + (step << 20), last + 1), step, np.int32).view(np.float32)
        ends = [np.atan((wide(r) + np.nextafter(r, end)) / 2) for end in np.float32([0, 1])]
        for operands, origin, sense in [
            ((r, 1), 0, 1),
            ((1, r), math.pi / 2, -1),
            ((1, -r), math.pi / 2, 1),
            ((r, -1), math.pi, -1),
        ]:
            got = lk.atan2(*operands, backend="cpp", accuracy="fast")
            for angle in (origin + sense * end for end in ends):
                spacing = (angle.view(np.int64) >> 52 << 52).view(np.float64) * 2.0**-23
                assert np.max(np.abs(got - angle) / spacing) <= fast_bound("atan2")


def test_the_coefficients_are_those_that_the_script_derives():
    derived = subprocess.check_output([sys.executable, ROOT / "tools/derive_coefficients.py"])
    assert derived == (ROOT / "plugins/include/lowp/math/coefficients.h").read_bytes()


@pytest.mark.parametrize("period", [(1,), (3,), (65,), (1024,), (1025,), (5, 1), (7, 9)], ids=str)
def test_an_operand_that_repeats_across_blocks(cpp, period):
    rng = np.random.default_rng(0)
    rows = 40_000 // np.prod(period)
    x = rng.standard_normal((rows, *period[:-1], max(period[-1], 4 * (period == (5, 1)))))
    x, y = x.astype("f4"), rng.standard_normal((*period, 2)).astype("f4")
    for threads, other in ((1, y[..., 0]), (3, y[..., 1].copy())):
        lk.set_num_threads(threads)
        assert lk.subtract(x, other, backend=cpp).tobytes() == (x - other).tobytes()
        assert lk.subtract(other, x, backend=cpp).tobytes() == (other - x).tobytes()
