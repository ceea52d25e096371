import math
from fractions import Fraction

import numpy as np
import pytest

import lowp_kernels as lk
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from lowp_kernels.ops.elementwise.functions import FUNCTIONS, MARGIN
from tests.kernels.test_math import operands_for
from tests.math_oracle import BINARY, UNARY, rounded, true_value
from tests.oracle import array, spacing, wide


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("op", [*UNARY, *BINARY])
def test_the_error_of_each_neighbour_of_the_result(op, dtype):
    operands = operands_for(op, dtype, 12)
    operands = [x[-48 - 21 :] for x in operands]
    right, checked = rounded(op, *operands), 0
    for index, step in zip(range(right.size), [1, -1, 0, 5] * right.size, strict=False):
        row = [x[index : index + 1] for x in operands]
        got = (right[index : index + 1].view(f"i{right.itemsize}") + step).view(dtype)
        truth = true_value(op, *(float(x[0]) for x in row))
        saturates = op in ("tanh", "erf", "sigmoid") and abs(float(row[0][0])) > 30
        saturates |= op == "expm1" and float(row[0][0]) < -30
        if not saturates and np.isfinite(wide([got[0], right[index]])).all():
            due = abs(Fraction(float(got[0])) - Fraction(truth)) / spacing(Fraction(truth), dtype)
            error = lk.ulp_error(got, lk.reference(op, *row))
            assert error.max_ulp == pytest.approx(float(due), abs=1e-6), row
            assert error.misrounded == (step != 0)
            checked += 1
    assert checked > 12


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("op", "operands", "limit", "is_below"),
    [
        ("exp", [2.0**-120], 1, False),
        ("exp", [-(2.0**-120)], 1, True),
        ("exp", [0], 1, False),
        ("expm1", [2.0**-100], 2.0**-100, False),
        ("log1p", [2.0**-100], 2.0**-100, True),
        ("cos", [2.0**-120], 1, True),
        ("cos", [0], 1, False),
        ("tanh", [1e30], 1, True),
        ("tanh", [math.inf], 1, False),
        ("erf", [1e30], 1, True),
        ("sigmoid", [1e30], 1, True),
        ("sigmoid", [-(2.0**-120)], 0.5, True),
        ("sin", [2.0**-100], 2.0**-100, True),
        ("tan", [2.0**-100], 2.0**-100, False),
        ("atan2", [3, 3 * 2.0**100], 2.0**-100, True),
        ("subtract", [1, 2.0**-120], 1, True),
    ],
)
def test_the_spacing_is_that_of_the_true_side_of_a_power_of_two(
    op, operands, limit, is_below, dtype
):
    above = np.nextafter(array([limit], dtype), array([9], dtype))
    error = lk.ulp_error(above, lk.reference(op, *(array([x], dtype) for x in operands)))
    assert error.max_ulp == pytest.approx(2 if is_below else 1, abs=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("x", "ulps"), [(-80, 2), (-1e30, 2), (-math.inf, 1)])
def test_expm1_is_above_minus_one_for_every_finite_input(x, ulps, dtype):
    below = np.nextafter(array([-1], dtype), array([-9], dtype))
    error = lk.ulp_error(below, lk.reference("expm1", array([x], dtype)))
    assert error.max_ulp == pytest.approx(ulps, abs=1e-6)


def test_expm1_next_to_minus_one_needs_no_mpfr(monkeypatch):
    """A sweep has a billion such inputs."""
    monkeypatch.delattr("lowp_kernels.ops.elementwise.reference._settled_units")
    x = -np.geomspace(20, 3e38, 1000).astype(np.float32)
    assert lk.ulp_error(np.full_like(x, -1), lk.reference("expm1", x)).misrounded == 0


def test_the_inputs_of_log1p_fill_its_domain():
    x = make_input(Case.create("log1p", "float32", (4000,), {}, "normal"), 0)[0]
    assert -1 < x.min() < -0.99
    assert np.mean(x < 0) == pytest.approx(0.34, abs=0.03)


def test_special_results():
    x = np.float32([-0.0, 1000, -1000, 1000])
    exact = lk.reference("exp", x)
    assert lk.ulp_error(np.float32([1, np.inf, 0, np.inf]), exact).max_ulp == 0
    error = lk.ulp_error(np.float32([1, 3e38, -0.0, np.nan]), exact)
    assert (error.max_ulp, error.misrounded, error.special_mismatches) == (math.inf, 3, 2)


APPROXIMATE = {function.name: function.estimate for function in FUNCTIONS if function.margin}


@pytest.mark.parametrize("op", APPROXIMATE)
def test_the_math_library_is_within_half_the_margin(op):
    rng = np.random.default_rng(0)
    reach = 120 if op in ("sin", "cos", "tan", "log", "log1p", "rsqrt", "atan", "atan2") else 2
    sizes = (1 + rng.random((2, 3000))) * 2.0 ** rng.integers(-15, reach, (2, 3000))
    signs = 1 if op in ("log", "rsqrt") else rng.choice([-1, 1], sizes.shape)
    if op == "log1p":
        signs = np.where(sizes < 1, signs, 1)
    operands = wide(np.float32(sizes * signs))[: 1 + (op in BINARY)]
    truth, estimate = rounded(op, *operands), APPROXIMATE[op](*operands)
    np.testing.assert_allclose(estimate, truth, rtol=MARGIN / 2)
