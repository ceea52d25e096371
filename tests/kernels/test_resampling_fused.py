"""Images for cpp's fused stages of interpolation, held to the numpy backend's bits."""

import numpy as np
import pytest

import lowp_kernels as lk
from tests.kernels.test_resampling_stages import assert_as_numpy, draw
from tests.oracle import array


def channels_last(pixels):
    return np.moveaxis(pixels, -1, 1)


@pytest.mark.parametrize("seed", range(48))
@pytest.mark.sampled(4)
def test_photos_shrink_with_any_channels_sizes_and_threads(every_exact_backend, seed):
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([1, 2, 3, 3, 4, 7, 16]))
    # The least row of 64 bytes, a few tiles, and more than one strip.
    row_bytes, height = [(64, 150), (1500, 90), (9000, 41)][seed % 3]
    width = -(-row_bytes // channels) + int(rng.integers(3))
    size = int(rng.integers(1, height + 1)), int(rng.integers(1, 1.3 * width))
    x = draw(rng, (2, height, width, channels), "uint8", rng.choice(["normal", "extreme"]))
    options = {"mode": str(rng.choice(["bilinear", "bicubic"])), "antialias": bool(rng.integers(2))}
    lk.set_num_threads(int(rng.integers(1, 4)))
    assert_as_numpy(every_exact_backend, lk.interpolate, channels_last(x), size, **options)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_that_sit_on_the_bound_in_fixed_point(every_exact_backend, mode, antialias):
    """Float errs most on bright pixels, and crosses a midpoint in some of these results."""
    x = np.random.default_rng(0).choice([240, 247, 252, 255], (1, 457, 463, 3)).astype("uint8")
    options = {"mode": mode, "antialias": antialias}
    assert_as_numpy(every_exact_backend, lk.interpolate, channels_last(x), (359, 367), **options)


@pytest.mark.parametrize("period", [3, 21, 22, 43, 61])
@pytest.mark.parametrize("rows", [30, 120])
def test_a_byte_beside_a_midpoint_is_not_taken_for_a_tie(every_exact_backend, period, rows):
    """The weights are integers over (2 period)^2, and up to 21 every open result is a tie.

    From 43 on, results that miss a midpoint by one such unit are open too. Fewer than 32 rows take
    the other of the two loops.
    """
    repeats = max(rows // period, 1), 400 // period
    shape = [n * (period + 1) for n in repeats]
    x = channels_last(np.random.default_rng(0).integers(0, 256, (1, *shape, 3), "uint8"))
    size = [n * period for n in repeats]
    exact = lk.interpolate(x.astype("float64"), size, mode="bilinear", backend="numpy")
    units_from_midpoint = np.rint(np.abs(exact % 1 - 0.5) * (2 * period) ** 2)
    assert {0, 1} <= set(np.unique(units_from_midpoint))
    assert_as_numpy(every_exact_backend, lk.interpolate, x, size, mode="bilinear")


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_rows_full_of_ties_are_left_to_the_later_stages(every_exact_backend, mode):
    """Halving the width puts all results of the striped rows on a midpoint, and few of the rest."""
    x = np.random.default_rng(0).integers(0, 256, (1, 1, 1501, 128), "uint8")
    x[:, :, 200:700] = np.arange(128) % 2 + 100
    x[:, :, 900:1000] = np.arange(128) % 2 + 101
    assert_as_numpy(every_exact_backend, lk.interpolate, x, (997, 64), mode=mode)


@pytest.mark.parametrize("seed", range(48))
@pytest.mark.sampled(4)
def test_many_channels_with_any_sizes_and_data(every_exact_backend, seed):
    rng = np.random.default_rng(seed)
    kind = ["normal", "wide", "tiny", "huge", "sparse", "special"][seed % 6]
    channels = int(rng.choice([12, 16, 19, 31, 32, 33, 64, 91]))
    shape = int(rng.integers(1, 40)), int(rng.integers(1, 6000 // channels))
    size = [int(rng.integers(1, 2 * n + 1)) for n in shape]
    x = channels_last(draw(rng, (2, *shape, channels), "bfloat16", kind))
    lk.set_num_threads(int(rng.integers(1, 4)))
    options = {"mode": "bilinear", "align_corners": bool(rng.integers(2))}
    assert_as_numpy(every_exact_backend, lk.interpolate, x, size, **options)


@pytest.mark.parametrize("exponent", [0, -95, -96, -126, 99, 100, 127])
def test_pixels_that_sit_on_the_bound_from_their_largest_input(every_exact_backend, exponent):
    """All four inputs are about as large, on either side of the range in which the bound holds."""
    rng = np.random.default_rng(0)
    shape = 1, 41, 43, 31
    x = rng.uniform(1, 1.99, shape) * rng.choice([-1, 1], shape) * 2.0**exponent
    x = channels_last(array(x, "bfloat16"))
    assert_as_numpy(every_exact_backend, lk.interpolate, x, (97, 101), mode="bilinear")


def test_pixels_of_negative_zeros_sum_to_zero(cpp):
    x = channels_last(array(np.full((1, 9, 9, 19), -0.0), "bfloat16"))
    result = lk.interpolate(x, (7, 7), mode="bilinear", backend=cpp)
    assert not result.view("uint16").any()
