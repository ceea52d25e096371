"""Images large enough for each of cpp's shortcuts, held to the numpy backend's bits."""

import numpy as np
import pytest

import lowp_kernels as lk
from tests.oracle import array, assert_same

SCALES = {"bfloat16": (-133, 127), "float16": (-24, 15), "float32": (-149, 127)}


def draw(rng, shape, dtype, kind):
    if dtype == "uint8":
        few = rng.choice([0, 1, 254, 255], shape)
        return (rng.integers(0, 256, shape) if kind in ("normal", "wide") else few).astype(dtype)
    low, high = SCALES[dtype]
    x = rng.standard_normal(shape).clip(-1.9, 1.9)
    if kind == "wide":
        x *= 2.0 ** rng.integers(low, high, shape)
    elif kind in ("tiny", "huge"):
        x *= 2.0 ** (low + 9 if kind == "tiny" else high)
    elif kind == "sparse":
        x *= rng.random(shape) < 0.3
    elif kind == "special":
        # Whole numbers keep a row exact in float, so that it is never bounded.
        x = np.where(rng.random(shape) < 0.003, rng.choice([np.inf, np.nan], shape), (9 * x) // 1)
    return array(x, dtype)


def problem(seed):
    rng = np.random.default_rng(seed)
    dtype = ["bfloat16", "float16", "uint8", "bfloat16", "float32"][seed % 5]
    kind = ["normal", "wide", "tiny", "huge", "sparse", "special"][seed % 6]
    channels = int(rng.choice([1, 1, 2, 3, 5, 7, 15, 19]))
    small = int(rng.integers(33, 45)), int(rng.integers(3, 900 // channels))
    ratios = rng.choice([2, 2, 1.5, 4, 0.5, 1.37, 0.61, 0.19], 1 + seed % 2) * np.ones(2)
    large = tuple(int(max(n * ratio, 1)) for n, ratio in zip(small, ratios, strict=True))
    options = {"mode": str(rng.choice(["bilinear", "bicubic", "area"], p=[0.45, 0.45, 0.1]))}
    options |= {"antialias": bool(rng.integers(2))} if options["mode"] != "area" else {}
    op, shape, size = lk.interpolate, small, large
    if dtype != "uint8" and rng.integers(3) == 0:
        op, shape, size = lk.interpolate_backward, large, (2, channels, *small)
    x = np.moveaxis(draw(rng, (2, *shape, channels), dtype, kind), -1, 1)
    return op, x, size, options, op(x, size, **options, backend="numpy")


@pytest.mark.parametrize("seed", range(240))
@pytest.mark.sampled(8)
def test_any_ratio_channels_and_data(every_exact_backend, seed):
    op, x, size, options, expected = problem(seed)
    for backend in every_exact_backend(but=["numpy", "stand_in"]):
        lk.set_num_threads(1 + seed % 3)
        assert_same(op(x, size, **options, backend=backend), expected)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "uint8"])
def test_results_that_sit_on_the_bound_in_float(every_exact_backend, dtype, mode):
    """Every input is about as large as its row's largest, so float errs by the most that it can.

    Such errors cross a midpoint in some of these million results.
    """
    rng = np.random.default_rng(0)
    shape = 1, 1, 251, 257
    if dtype == "uint8":
        x = rng.choice([240, 247, 252, 255], shape).astype(dtype)
    else:
        x = array(rng.uniform(1.01, 1.2, shape) * rng.choice([-1, 1], shape), dtype)
    expected = lk.interpolate(x, (997, 1009), mode=mode, backend="numpy")
    for backend in every_exact_backend(but=["numpy", "stand_in"]):
        assert_same(lk.interpolate(x, (997, 1009), mode=mode, backend=backend), expected)


@pytest.mark.parametrize("size", [80, 60])
def test_a_tie_is_broken_by_a_neighbour_that_a_double_would_lose(cpp, size):
    """The weights of 1/4 and 3/4, or of 1/6 and 5/6, put many of these on a midpoint."""
    rng = np.random.default_rng(0)
    large, tiny = rng.integers(128, 256, (1, 64, 40)), rng.choice([-1, 0, 1], (1, 64, 40))
    x = array(np.where(np.arange(40) % 2, large * 2.0**60, tiny * 2.0**-100), "bfloat16")
    expected = lk.interpolate(x, size, mode="linear", backend="numpy")
    assert_same(lk.interpolate(x, size, mode="linear", backend=cpp), expected)
    without = lk.interpolate(x * (np.abs(x) > 1), size, mode="linear", backend="numpy")
    assert (without != expected).mean() > 0.02


def assert_as_numpy(backends, op, x, size, **options):
    expected = op(x, size, **options, backend="numpy")
    for backend in backends(but=["numpy", "stand_in"]):
        assert_same(op(x, size, **options, backend=backend), expected)
    return expected


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.sampled(4)
def test_volumes_lines_many_channels_and_strides(every_exact_backend, seed):
    rng = np.random.default_rng(seed)
    dtype = ["bfloat16", "float16", "uint8", "bfloat16", "float32"][seed % 5]
    kind = ["normal", "wide", "sparse", "special"][seed % 4]
    mode, small, channels = [
        ("trilinear", rng.integers(2, [7, 20, 40]), rng.choice([1, 3, 17])),
        ("linear", rng.integers(3, [400]), rng.choice([1, 2, 40])),
        ("bilinear", rng.integers(2, [30, 30]), rng.choice([16, 31, 33, 50, 70])),
    ][seed % 3]
    ratios = rng.choice([2, 2, 1, 0.5, 3.1, 0.3], 1 if seed % 2 else len(small))
    large = np.maximum(small * ratios, 1).astype(int)
    op, shape, size = lk.interpolate, small, large.tolist()
    if dtype != "uint8" and rng.integers(2):
        op, shape, size = lk.interpolate_backward, large, [40 // len(small) ** 2, channels, *small]
    x = draw(rng, (40 // len(small) ** 2, *shape, channels), dtype, kind)
    x = np.moveaxis(x[:, ::-1] if rng.integers(2) else x, -1, 1)
    assert_as_numpy(every_exact_backend, op, x, [*map(int, size)], mode=mode)


@pytest.mark.parametrize("dtype", ["bfloat16", "uint8", "float32"])
@pytest.mark.parametrize("width", [5, 70])
def test_more_input_rows_than_one_sum_takes(every_exact_backend, dtype, width):
    x = draw(np.random.default_rng(0), (1, 2, 1024, width), dtype, "normal")
    for rows in (1, 3):
        assert_as_numpy(every_exact_backend, lk.interpolate, x, (rows, 5), mode="area")


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 19])
@pytest.mark.parametrize(
    ("width", "size"), [(16, 5), (97, 200), (500, 224), (1920, 61), (16400, 16383), (16400, 16387)]
)
@pytest.mark.sampled(2)
def test_bytes_with_whole_weights(every_exact_backend, channels, width, size):
    """Of the last two sizes, one has weights that just fit 16 bits, and the other not."""
    rng = np.random.default_rng(0)
    x = draw(rng, (1, 37, width, min(channels, 40_000 // width)), "uint8", "extreme")
    x = x.transpose(0, 3, 1, 2)
    assert_as_numpy(every_exact_backend, lk.interpolate, x, (33, size), mode="bilinear")


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_results_that_sit_on_the_bound_from_their_own_magnitudes(every_exact_backend, mode):
    """A huge pixel in each row spoils the row's bound. The others cancel to a small share."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1.01, 1.2, (1, 1, 251, 257)) * rng.choice([-1, 1], (251, 257))
    x[..., 0] = 2.0**40
    assert_as_numpy(
        every_exact_backend, lk.interpolate, array(x, "bfloat16"), (997, 1009), mode=mode
    )


@pytest.mark.parametrize("size", [(397, 401), (97, 101)])
def test_a_result_far_below_the_least_float_keeps_its_sign(every_exact_backend, size):
    rng = np.random.default_rng(0)
    x = rng.choice([0, 2.0**-133, -(2.0**-133)], (1, 1, 131, 137), p=[0.98, 0.01, 0.01])
    x[..., 0] = 1
    expected = assert_as_numpy(
        every_exact_backend, lk.interpolate, array(x, "bfloat16"), size, mode="bicubic"
    )
    assert np.signbit(expected[expected == 0].astype(np.float32)).sum() > 100
