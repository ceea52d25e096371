import math
from fractions import Fraction
from functools import partial

import gfloat
import numpy as np
import pytest
import torch

import lowp_kernels as lk
from tests import oracle
from tests.oracle import FLOATS, GFLOAT, MORE_FLOATS, assert_same, random_bits, wide
from tests.samples import hard_floats, hard_integers

cast = partial(lk.cast, rounding="stochastic")


def dropped(number, target):
    """The whole spacings in a finite number's magnitude, the fraction left, and the spacing."""
    step = oracle.spacing(Fraction(number), target)
    return *divmod(abs(Fraction(number)) / step, 1), step


def by_fractions(number, noise, bits, target):
    if not math.isfinite(number):
        return number
    whole, fraction, step = dropped(number, target)
    whole += fraction + Fraction(noise, 2**bits) >= 1
    size = max(whole, number != 0 and target == "float8_e8m0fnu") * step
    return math.copysign(math.inf if size >= 2**1024 else size, number)


@pytest.mark.parametrize("target", [*FLOATS, *MORE_FLOATS, "uint8"])
@pytest.mark.parametrize("source", ["float32", "float64", "bfloat16", "float16", "int64", "uint32"])
@pytest.mark.sampled(3)
def test_it_carries_exactly_when_fraction_and_noise_reach_one(every_exact_backend, source, target):
    rng = np.random.default_rng(0)
    x = hard_integers(source) if "int" in source else hard_floats(source, target)
    x = np.concatenate([rng.choice(x, 200), np.abs(rng.normal(size=150)).astype(source)])
    if "int" in source:
        x = np.concatenate([x, random_bits(rng, (100,), source)])
    else:
        x = np.concatenate([x, oracle.array([0, -0.0, np.inf, -np.inf, np.nan], source)])
    x = np.tile(x, 2)
    numbers = x.tolist() if "int" in source else wide(x).tolist()
    for bits in (8, 16, 32, 64):
        # The least noise that carries, and then the one before it.
        least = [
            math.ceil((1 - dropped(v, target)[1]) * 2**bits) if math.isfinite(v) else 2**bits
            for v in numbers
        ]
        noise = [min(n - (i >= len(x) / 2), 2**bits - 1) for i, n in enumerate(least)]
        on_grid = np.array(
            [by_fractions(*one, bits, target) for one in zip(numbers, noise, strict=True)]
        )
        for saturate in (False, True):
            top = GFLOAT[target].max if saturate and target in GFLOAT else np.inf
            with np.errstate(all="ignore"):
                expected = np.clip(on_grid, -top, top)
                expected = (
                    oracle.cast_floats(expected, target)
                    if target == "uint8"
                    else expected.astype(target)
                )
            options = {"noise": np.array(noise, f"uint{bits}"), "saturate": saturate}
            lk.assert_ulp(expected, lk.reference("cast", x, target, "stochastic", **options))
            for backend in every_exact_backend():
                assert_same(cast(x, target, backend=backend, **options), expected)


@pytest.mark.parametrize("target", ["bfloat16", "float16", "float8_e4m3fn", "float4_e2m1fn"])
def test_it_agrees_with_gfloat(exact_backend, target):
    rng = np.random.default_rng(1)
    x = rng.normal(size=50_000).astype(np.float32)
    noise = random_bits(rng, x.shape, "uint8")
    mode = gfloat.RoundMode.StochasticFastest
    expected = gfloat.round_ndarray(GFLOAT[target], wide(x), mode, True, noise.astype(int), 8)
    assert_same(cast(x, target, noise=noise, backend=exact_backend), expected.astype(target))


def documented_noise(seed, index):
    key = (seed + (index // 2**33 + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        key = (key ^ key >> shift) * factor % 2**64
    word = (key + index // 2 * (key >> 32 | 1)) % 2**32
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        word = (word ^ word >> shift) * factor % 2**32
    return word >> index % 2 * 16 & 0xFFFF


@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_a_seed_gives_the_documented_noise_in_every_layout(exact_backend, seed):
    x = np.random.default_rng(2).normal(size=(3, 37, 5, 13)).astype(np.float32)
    noise = np.array([documented_noise(seed, i) for i in range(x.size)], np.uint16).reshape(x.shape)
    last = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    for view in (x, last, np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(np.float64)):
        expected = cast(x, "bf16", noise=noise, backend="numpy")
        got = cast(view, "bf16", seed=seed, backend=exact_backend)
        assert_same(got, expected)
        assert got.strides == lk.cast(view, "bf16", backend=exact_backend).strides
        assert_same(
            cast(view, "bf16", noise=np.asfortranarray(noise), backend=exact_backend), expected
        )


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_change_nothing(compiled, threads):
    lk.set_num_threads(threads)
    x = np.random.default_rng(3).normal(size=(501, 333)).astype(np.float32)
    for view in (x, x.T, x[:, 1:]):
        for target in ("float16", "float8_e5m2"):
            assert_same(*(cast(view, target, seed=5, backend=b) for b in (compiled, "numpy")))


def test_the_noise_of_seeds_is_even_and_unrelated():
    x = np.full(1 << 18, 1 + 2**-8, np.float32)
    signs = np.array([np.sign(wide(cast(x, "bf16", seed=seed)) - x) for seed in range(8)])
    limit = 5 / math.sqrt(x.size)
    assert np.abs(signs.mean(1)).max() < limit
    assert np.abs(signs @ signs.T / x.size - np.eye(8)).max() < limit
    for lag in (1, 2, 3, 16, 32, 1024, 65536):
        assert np.abs((signs * np.roll(signs, lag, 1)).mean(1)).max() < limit


def test_without_a_seed_each_call_has_new_noise(exact_backend):
    x = np.full(5000, 1.3, np.float32)
    first, second = (cast(x, "bf16", backend=exact_backend) for _ in range(2))
    assert (first != second).any()
    lk.assert_ulp(first, lk.reference("cast", x, "bf16", "stochastic"))


def test_tensors_have_the_same_bits_and_a_gradient():
    x = torch.randn(4, 50, generator=torch.Generator().manual_seed(0), requires_grad=True)
    noise = torch.arange(200).to(torch.uint8).reshape(4, 50)
    for options in ({"seed": 3}, {"noise": noise}):
        expected = wide(cast(x.detach().numpy(), "bf16", **options)).tolist()
        plain = partial(cast, dtype="bf16", **options)
        for function in (plain, torch.compile(plain, backend="aot_eager", fullgraph=True)):
            assert (y := function(x)).tolist() == expected
            assert torch.autograd.grad(y.sum(), x)[0].eq(1).all()
    each = partial(cast, dtype="bf16", seed=3)
    assert torch.equal(torch.vmap(each)(x), torch.stack([each(row) for row in x]))


def rounded_by(x, noise):
    return ((x.view(np.uint32) + noise.astype(np.uint32)) >> 16).astype(np.uint16).view("bfloat16")


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (lambda x, u: u * 2**15, r"bias of -0\.2[45]\d ULP,"),
        (lambda x, u: u * 0 + 2**15, "where the dropped fraction is under a half"),
        (lambda x, u: np.where(x < 0, 2**16 - 1, 0), "on positive values"),
        (lambda x, u: np.floor(u * 8) * 2**13, r"bias of -0\.0[56]"),
        (lambda x, u: u * 2**17, "not correctly rounded"),
    ],
)
def test_another_generator_is_judged_by_its_neighbours_and_its_bias(noise, message):
    rng = np.random.default_rng(4)
    x, uniform = rng.normal(size=50_000).astype(np.float32), rng.random(50_000)
    exact = lk.reference("cast", x, "bf16", "stochastic", seed=1)
    for honest in (uniform * 2**16, np.floor(uniform * 256) * 256):
        lk.assert_ulp(rounded_by(x, honest), exact)
    with pytest.raises(AssertionError, match=message):
        lk.assert_ulp(rounded_by(x, noise(x, uniform)), exact)


def test_too_few_results_to_show_a_bias_do_not_pass_in_silence():
    x = np.full(20, 1.3, np.float32)
    with pytest.warns(UserWarning, match="too few results"):
        lk.assert_ulp(lk.cast(x, "bf16"), lk.reference("cast", x, "bf16", "stochastic"))


def test_either_neighbour_is_right_at_an_overflow():
    exact = lk.reference("cast", np.array([65505.0, 65535.0]), "float16", "stochastic")
    error = lk.ulp_error(np.array([np.inf, 65504], np.float16), exact)
    assert (error.misrounded, error.special_mismatches, error.max_ulp < 1) == (0, 0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1, "noise": np.zeros(3, "u1")}, "not both"),
        ({"seed": 1, "rounding": "toward_zero"}, "seed needs rounding='stochastic'"),
        ({"seed": -1}, "from 0 to 2"),
        ({"seed": 1.0}, "must be an integer"),
        ({"noise": np.zeros(3)}, "uint64, not float64"),
        ({"noise": np.zeros(1, "u1")}, r"shape of x, \(3,\), not \(1,\)"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cast(np.ones(3), "bf16", **options)
