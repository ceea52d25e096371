"""Products whose sums cancel, so that a whole block is summed again in two doubles."""

import numpy as np
import pytest

import lowp_kernels as lk
from tests.oracle import assert_same


def orthogonal(size):
    return np.linalg.qr(np.random.default_rng(size).standard_normal((size, size)))[0]


def hadamard(doublings):
    signs = np.ones((1, 1))
    for _ in range(doublings):
        signs = np.block([[signs, signs], [signs, -signs]])
    return signs * 0.0713


def cosines(size):
    return np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))


def check(backend, a, weight, bias=None):
    a, weight = np.float32(a), np.float32(weight)
    bias = None if bias is None else np.float32(bias)
    expected = lk.linear(a, weight, bias, backend="numpy")
    assert_same(lk.linear(a, weight, bias, backend=backend), expected)
    return expected


@pytest.mark.parametrize("q", [orthogonal(37), orthogonal(203), hadamard(8), cosines(200)], ids=len)
def test_orthogonal_rows(cpp, q):
    check(cpp, q[:29], q[:53])
    check(cpp, q[:29], q[:53], np.arange(len(q[:53])) % 3 * 1e-9)


def test_orthogonal_rows_of_all_sizes_and_with_special_values(cpp):
    q = orthogonal(61)
    a = q * 2.0 ** np.arange(-120, 124, 4)[:, None]
    a[3], a[5, 7], a[9, 0] = 0, np.inf, np.nan
    check(cpp, a, q[::-1] * 2.0 ** np.arange(-30, 31)[:, None])


@pytest.mark.parametrize("lost", [2.0**-n for n in (30, 47, 60, 75, 90, 100, 110, 140)])
def test_what_is_left_of_terms_that_cancel(cpp, lost):
    """The rest goes from far above the bound of two doubles to far below, and is never zero."""
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((n, 99)) * 2.0 ** rng.integers(-12, 1, 99) for n in (9, 25))
    rest = np.full((9, 1), lost**0.5), np.full((25, 1), lost**0.5)
    assert check(cpp, np.hstack([a, rest[0], a]), np.hstack([b, rest[1], -b])).all()


@pytest.mark.parametrize("side", [-1, 0, 1])
@pytest.mark.parametrize("distance", [2.0**-n for n in (50, 54, 70, 110)])
def test_a_midpoint_among_terms_that_cancel(cpp, side, distance):
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((9, 99)) * 2**12, rng.standard_normal((25, 99))
    tie = np.tile([1, 2.0**-24, side * distance], (9, 1))
    check(cpp, np.hstack([a, tie, a]), np.hstack([b, np.ones((25, 3)), -b]))


def test_the_least_sum_that_is_not_zero(cpp):
    """(1 + e)(1 + e) - (1 + 2e) is e squared: one grain of the operands."""
    e, signs = 2.0**-23, hadamard(7)
    a = np.hstack([signs[:16] * 2**12, np.tile([1 + e, 1 + 2 * e], (16, 1))])
    b = np.hstack([signs[16:48] * 2**12, np.tile([1 + e, -1], (32, 1))])
    for scale in (1, 2**6, 2**12):
        a[:, :-2] *= scale
        assert (check(cpp, a, b) == e * e).all()
