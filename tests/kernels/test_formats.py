"""Casts to and from the fnuz float8s, float6, float4 and E8M0, and to a user's format."""

import gfloat
import numpy as np
import pytest
import torch

import lowp_kernels as lk
from lowp_kernels import plugin
from tests import oracle
from tests.oracle import GFLOAT, MORE_FLOATS, array, assert_same, every_value, wide
from tests.samples import POLICIES, hard_floats, hard_integers

E8M0 = "float8_e8m0fnu"
IN_TORCH = ["float8_e4m3fnuz", "float8_e5m2fnuz", E8M0]
quietly = np.errstate(all="ignore")


@quietly
def by_search(x, target, rounding="nearest_even", saturate=False):
    """The neighbours in gfloat's list of values, with one more past the largest."""
    info, values = GFLOAT[target], wide(x)
    listed = gfloat.decode_ndarray(info, np.arange(2**info.k))
    grid = np.unique(np.abs(listed[np.isfinite(listed)]))
    grid = np.append(grid, grid[-1] + float(oracle.spacing(oracle.Fraction(grid[-1]), target)))
    size = np.clip(np.nan_to_num(np.abs(values), posinf=1e300), grid[0], grid[-1])
    below = np.minimum(np.searchsorted(grid, size, "right") - 1, len(grid) - 2)
    middle = (grid[below] + grid[below + 1]) / 2
    is_up = (size > middle) | ((size == middle) & ((below % 2 == 1) | (target == E8M0)))
    size = grid[below + (np.isinf(values) if rounding == "toward_zero" else is_up)]
    has_nan = np.isnan(listed).any()
    size = np.where(size > info.max, np.nan if has_nan and not saturate else info.max, size)
    size = np.where((values <= 0) & (target == E8M0), np.nan, np.copysign(size, values))
    for_nan = np.nan if has_nan else -np.copysign(0, values)
    return np.where(np.isnan(values), for_nan, size).astype(target)


@pytest.mark.parametrize(
    ("values", "target", "expected"),
    [
        ([-0.0, 247, 248], "float8_e4m3fnuz", [0, 240, np.nan]),
        ([0.25, 0.75, 2.5, 5, 7], "float4_e2m1fn", [0, 1, 2, 4, 6]),
        ([np.inf, -np.inf, np.nan], "float6_e2m3fn", [7.5, -7.5, -0.0]),
        ([0, 1.5, 3, -1, 1e-300, 3e38], E8M0, [np.nan, 2, 4, np.nan, 2.0**-127, np.nan]),
    ],
)
def test_known_traps(exact_backend, values, target, expected):
    assert_same(lk.cast(np.array(values), target, backend=exact_backend), array(expected, target))


@pytest.mark.parametrize("source", MORE_FLOATS)
def test_every_bit_pattern_has_the_value_that_gfloat_gives_it(exact_backend, source):
    x = every_value(source)
    expected = gfloat.decode_ndarray(GFLOAT[source], np.arange(x.size))
    assert_same(lk.cast(x, "float64", backend=exact_backend), expected)
    assert_same(lk.cast(expected, source, backend=exact_backend), x)
    for target in ("bfloat16", "float16", "float8_e4m3fn", "uint8"):
        assert_same(lk.cast(x, target, backend=exact_backend), oracle.cast_floats(expected, target))


@pytest.mark.parametrize("target", MORE_FLOATS)
@pytest.mark.parametrize("source", ["float16", "bfloat16"])
@quietly
def test_every_16_bit_value_rounds_as_in_ml_dtypes_and_gfloat(every_exact_backend, source, target):
    x = every_value(source)
    single = x.astype(np.float32)
    plain = np.isfinite(single) & (target != E8M0)  # gfloat's ties in E8M0 go to the even exponent.
    rounded = gfloat.round_ndarray(GFLOAT[target], wide(x[plain]), sat=True).astype(target)
    for backend in every_exact_backend():
        assert_same(lk.cast(x, target, backend=backend), single.astype(target))
        assert_same(lk.cast(x[plain], target, saturate=True, backend=backend), rounded)


@pytest.mark.parametrize("target", MORE_FLOATS)
def test_every_source_and_policy_gives_the_right_neighbour(every_exact_backend, target):
    sources = [hard_floats(source, target) for source in (*oracle.FLOATS, *MORE_FLOATS)]
    for x in (*sources, hard_integers("int32"), hard_integers("uint8")):
        for policy in POLICIES:
            expected = by_search(x, target, **policy)
            lk.assert_ulp(expected, lk.reference("cast", x, target, **policy))
            for backend in every_exact_backend():
                assert_same(lk.cast(x, target, backend=backend, **policy), expected)


def test_the_error_is_in_the_spacing_of_the_format():
    error = lk.ulp_error(array([4, 0.5, 6], "float4_e2m1fn"), np.array([5.5, 0.625, 100]))
    assert (error.max_ulp, error.misrounded, error.special_mismatches) == (0.75, 1, 0)
    codes = np.array([0x16, 0x07], np.uint8)  # The same three, packed.
    assert lk.ulp_error(codes, np.array([5.5, 0.625, 100]), dtype="fp4") == error
    assert lk.ulp_error(array([8], E8M0), np.array([2.5])).max_ulp == 2.75


@pytest.mark.parametrize("name", IN_TORCH)
def test_tensors(exact_backend, name):
    x = torch.tensor([0.3, 1.7, 100.0])
    got = lk.cast(x, getattr(torch, name), backend=exact_backend)
    assert got.dtype == getattr(torch, name)
    expected = wide(x.numpy().astype(name)).tolist()
    assert (
        got.float().tolist() == lk.cast(got, "float32", backend=exact_backend).tolist() == expected
    )
    lk.assert_ulp(got, lk.reference("cast", x, name))


def test_a_format_that_torch_lacks_is_refused_for_tensors():
    with pytest.raises(lk.UnsupportedError, match="float6_e2m3fn: pass a NumPy array"):
        lk.cast(torch.ones(2), "float6_e2m3fn")
    pairs = torch.tensor([0x21], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    lk.assert_ulp(pairs, np.array([0.5, 1.0]))
    with pytest.raises(TypeError, match="not float4_e2m1fn_x2"):
        lk.cast(pairs, "float32")


@pytest.mark.parametrize("name", ["float8_e4m3b11fnuz", "float8_e4m3", "float8_e3m4", "bfloat17"])
def test_an_unknown_name_lists_the_known_ones_and_suggests_none(name):
    with pytest.raises(ValueError, match=r"Choose from bfloat16, .*float4_e2m1fn") as error:
        lk.cast(np.ones(2), name)
    assert "Did you mean" not in str(error.value)


def test_a_users_format_is_rounded_to_and_measured_in():
    tf32 = plugin.define_format("tf32", exponent_bits=8, fraction_bits=10)
    info = gfloat.FormatInfo(**vars(GFLOAT["bfloat16"]) | {"k": 19, "precision": 11})
    x = hard_floats("float32", "float16")
    x = x[np.isfinite(x)]
    with quietly:
        expected = gfloat.round_ndarray(info, wide(x)).astype(np.float32)
    assert_same(lk.cast(x, "tf32"), expected)
    lk.assert_ulp(expected, lk.reference("cast", x, tf32))
    truncated = np.array([1 + 2**-10], np.float32)
    error = lk.ulp_error(truncated, np.array([1 + 7 * 2**-12]), dtype="tf32")
    assert (error.max_ulp, error.misrounded) == (0.75, 1)


def test_a_users_format_without_infinity_saturates():
    own = plugin.define_format("own", exponent_bits=3, fraction_bits=2, has_infinity=False)
    x = every_value("bfloat16")
    expected = wide(by_search(x, "float6_e3m2fn")).astype(np.float32)
    assert_same(lk.cast(x, own), expected)
    lk.assert_ulp(expected, lk.reference("cast", x, "own"))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("bf16", {}, "none of ours has"),
        ("mine", {"exponent_bits": 40}, "2 to 10 exponent"),
        ("mine", {"fraction_bits": 2.5}, "must be integers"),
        ("mine", {"max_value": 233}, "one of its values above 120"),
        ("taken", {}, "already defined"),
    ],
)
def test_a_wrong_format_is_refused(name, given, message):
    plugin.define_format("taken", exponent_bits=5, fraction_bits=5)
    with pytest.raises((TypeError, ValueError), match=message):
        plugin.define_format(name, **{"exponent_bits": 4, "fraction_bits": 3} | given)
