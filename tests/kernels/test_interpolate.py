import itertools
import warnings
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch.autograd import forward_ad

import lowp_kernels as lk
from tests import oracle, resampling
from tests.oracle import array, assert_same


def ones(*shape):
    return np.ones(shape, "bfloat16")


def test_corners_are_not_indexed_in_bfloat16(exact_backend):
    x = array(np.random.default_rng(0).standard_normal((1, 10, 540, 540)), "bfloat16")
    got = lk.interpolate(x, 2, mode="bilinear", align_corners=True, backend=exact_backend)
    assert_same(got, x[..., ::539, ::539])


def test_indices_and_weights_never_pass_through_a_float(exact_backend):
    ramp = np.arange(14, dtype=np.float32)[None, None]
    assert lk.interpolate(ramp, 23, mode="nearest-exact", backend=exact_backend)[0, 0, 11] == 7
    x = array([[[-100, 50]]], "bfloat16")
    for view, size, mode in ((x, 130, "linear"), (x[None], (1, 130), "bilinear")):
        got = lk.interpolate(view, size, mode=mode, align_corners=True, backend=exact_backend)
        assert_same(got.ravel()[86], array(0, "bfloat16"))
    got = lk.interpolate(ones(1, 1, 5, 5), 13, mode="bicubic", backend=exact_backend)
    assert_same(got, ones(1, 1, 13, 13))


def test_uint8_is_not_clipped_between_passes(exact_backend):
    rows, columns = np.indices((8, 8))
    x = ((48 * rows + 12 + columns) % 256).astype(np.uint8)[None, None]
    assert lk.interpolate(x, 4, mode="bicubic", backend=exact_backend)[0, 0, 2, 2] == 90
    x = np.uint8([[[[0, 255], [255, 0]]]])
    for antialias, expected in ((False, 4), (True, 0)):
        got = lk.interpolate(x, 8, mode="bicubic", antialias=antialias, backend=exact_backend)
        assert got[0, 0, 2, 0] == expected


def test_sums_are_not_accumulated_narrowly(exact_backend):
    got = lk.interpolate_backward(ones(1, 3, 640, 640), (1, 3, 20, 20), backend=exact_backend)
    assert_same(got, array(np.full((1, 3, 20, 20), 1024), "bfloat16"))
    got = lk.interpolate_backward(
        ones(1, 1, 128, 128), (1, 1, 2, 2), mode="area", backend=exact_backend
    )
    assert_same(got, array(np.full((1, 1, 2, 2), 4096), "bfloat16"))
    got = lk.interpolate(ones(1, 1, 32, 16, 16), (2, 1, 1), mode="area", backend=exact_backend)
    assert_same(got, ones(1, 1, 2, 1, 1))


def test_backward_is_the_transpose_where_the_size_stays(exact_backend):
    got = lk.interpolate_backward(ones(1, 1, 3), (1, 1, 3), scale_factor=1.2, backend=exact_backend)
    assert_same(got, array([[[2, 1, 0]]], "bfloat16"))


def test_antialias_to_a_size_of_1(exact_backend):
    x = np.arange(10.0).reshape(1, 1, 5, 2)
    got = lk.interpolate(x, (3, 1), mode="bilinear", antialias=True, backend=exact_backend)
    assert got.ravel().tolist() == [19 / 14, 9 / 2, 107 / 14]


@settings(max_examples=250)
@given(call=resampling.calls() | resampling.calls(backward=True))
def test_agrees_with_fractions(exact_backend, call):
    op, x, options, matrices = call
    got = getattr(lk, op)(x, **options, backend=exact_backend)
    expected = resampling.rounded(resampling.exact(x, matrices), x.dtype.name)
    if op == "interpolate" and options["mode"].startswith("nearest"):
        got[oracle.wide(got) == 0] = 0  # A copy keeps the sign of zero, which fractions lack.
    assert_same(got, expected)


def test_nearest_copies_bits(exact_backend):
    for dtype, channels in itertools.product(resampling.FORMATS, (1, 3, 5, 20)):
        x = oracle.random_bits(np.random.default_rng(0), (2, 3, 41, channels), dtype)
        for width in (17, 41, 82, 131):
            got = lk.interpolate(x.transpose(0, 3, 1, 2), (6, width), backend=exact_backend)
            expected = x.repeat(2, 1)[:, :, np.arange(width) * 41 // width]
            assert got.transpose(0, 2, 3, 1).tobytes() == expected.tobytes()


METHODS = [
    *({"mode": mode} for mode in ("nearest", "nearest-exact", "area")),
    *(
        {"mode": mode, "align_corners": aligned, "antialias": antialias}
        for mode in ("bilinear", "bicubic")
        for aligned in (False, True)
        for antialias in (False, True)
    ),
]


@pytest.mark.parametrize(
    "step", [47, pytest.param(1, marks=pytest.mark.slow)], ids=["sample", "all"]
)
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_every_pair_of_sizes_up_to_48(every_exact_backend, method, step):
    rng = np.random.default_rng(0)
    for index, (n, m) in list(enumerate(itertools.product(range(1, 49), repeat=2)))[::step]:
        dtype = resampling.FORMATS[index % 5]
        calls = [("interpolate", n, (1, m)), ("interpolate_backward", m, (1, 2, 1, n))]
        for op, length, size in calls[: 1 if dtype == "uint8" else 2]:
            halves = [resampling.data(rng, (1, 1, 1, length), dtype, k) for k in ("normal", "ties")]
            x = np.concatenate(halves, 1)
            exact = lk.reference(op, x, size, **method)
            # The stand-in is too slow for all pairs, and takes the sample.
            for backend in every_exact_backend(but=["stand_in"] if step == 1 else []):
                got = getattr(lk, op)(x, size, **method, backend=backend)
                assert lk.ulp_error(got, exact).misrounded == 0, (op, n, m, backend)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(4)
def test_larger_shapes_on_any_layout_and_threads(every_exact_backend, seed):
    rng = np.random.default_rng(seed)
    channels, dtype = int(rng.choice([1, 3, 5, 8, 37])), resampling.FORMATS[[0, 1, 2, 4][seed % 4]]
    small = (int(rng.integers(1, 50)), int(rng.integers(1, 2500 // channels)))
    large = [
        (int(rng.integers(1, 50)), int(rng.integers(1, 2500 // channels))),
        (small[0] * 2, small[1] * 2),
    ]
    large, method = large[seed % 3 == 0], METHODS[seed % len(METHODS)]
    if seed % 7 == 0:
        small, large, method = (3, *small), (5, *large), {"mode": "trilinear"}
    op, shape, size = "interpolate", small, large
    if seed % 5 < 2 and dtype != "uint8":
        op, shape, size = "interpolate_backward", large, (1, channels, *small)
    x = resampling.data(rng, (1, channels, *shape), dtype, rng.choice(resampling.KINDS))
    expected = getattr(lk, op)(x, size, **method, backend="numpy")
    assert lk.ulp_error(expected, lk.reference(op, x, size, **method)).misrounded == 0
    last = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    for backend in every_exact_backend():
        for view, threads in ((x, 1), (x[..., ::-1].copy()[..., ::-1], 3), (last, 1), (last, 4)):
            lk.set_num_threads(threads)
            got = getattr(lk, op)(view, size, **method, backend=backend)
            assert_same(got, expected)
            assert (np.moveaxis(got, 1, -1) if view is last else got).flags.c_contiguous


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("dtype", "pair"), [("uint8", [0, 255]), ("float16", [1, 1 + 2**-10])])
def test_rows_of_ties_at_sizes_with_no_simple_ratio(compiled, mode, dtype, pair):
    x = array(pair, dtype)[np.indices((1, 1, 540, 540)).sum(0) % 2]
    for size in ((777, 201), (333, 1001)):
        error = lk.ulp_error(
            lk.interpolate(x, size, mode=mode, backend=compiled),
            lk.reference("interpolate", x, size, mode=mode),
        )
        assert (error.max_ulp, error.misrounded) == (pytest.approx(0.5), 0)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.heavy
def test_volumes_whose_slices_outgrow_the_row_cache(compiled, dtype):
    lk.set_num_threads(1)
    for height in (11, 21, 27, 45):
        x = np.random.default_rng(0).integers(1, 9, (1, 1, 2, height, 1024)).astype(dtype)
        got, expected = (
            lk.interpolate(x, scale_factor=2, mode="trilinear", backend=b)
            for b in (compiled, "numpy")
        )
        assert_same(got, expected)


def test_an_axis_longer_than_2_to_the_24(exact_backend):
    n = 2**24 + 43
    x = np.zeros((1, 1, n), np.float32)
    places = [int(Fraction(2 * i + 1, 14) * n) for i in range(7)]
    x[0, 0, places], x[0, 0, -1] = range(1, 8), 9
    got = lk.interpolate(x, 7, mode="nearest-exact", backend=exact_backend)
    assert got.ravel().tolist() == list(range(1, 8))
    got = lk.interpolate(x, 3, mode="linear", align_corners=True, backend=exact_backend)
    assert got.ravel().tolist() == [0, 4, 9]
    got = lk.interpolate(np.uint8([[[0, 1, 2]]]), n, backend=exact_backend)
    assert np.searchsorted(got.ravel(), [1, 2]).tolist() == [-(-n // 3), -(-2 * n // 3)]


def test_extreme_shapes(exact_backend):
    assert lk.interpolate(ones(0, 3, 4, 4), 9, mode="bicubic", backend=exact_backend).shape == (
        0,
        3,
        9,
        9,
    )
    assert_same(
        lk.interpolate(ones(1, 1, 70000), 1, mode="area", backend=exact_backend), ones(1, 1, 1)
    )
    for channels in (2000, 9000):
        x = ones(1, 2, 2, channels).transpose(0, 3, 1, 2)
        got = lk.interpolate(x, 3, mode="bicubic", backend=exact_backend)
        assert_same(got, ones(1, channels, 3, 3))


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("given", [{"size": (5, 3)}, {"scale_factor": 1.3}])
def test_gradients_of_any_order(method, given):
    x = torch.rand(1, 2, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda t: lk.interpolate(t, **given, **method), x, check_forward_ad=True
    )
    assert torch.autograd.gradgradcheck(lambda t: lk.interpolate(t, **given, **method) ** 2, x)


def test_it_replaces_torchs_function_in_a_model():
    x = torch.ones(1, 3, 20, 20, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
    y = lk.interpolate(x.requires_grad_(), scale_factor=32)
    assert y.is_contiguous(memory_format=torch.channels_last)
    y.relu_().sum().backward()
    assert x.grad.unique().tolist() == [1024]


def test_torchs_transforms_work_or_refuse():
    x = torch.ones(1, 2, 3, 3, dtype=torch.bfloat16)

    def double(t):
        return lk.interpolate(t, [torch.tensor(6), 6])

    assert torch.func.grad(lambda t: double(t).sum())(x).unique().tolist() == [4]
    assert torch.compile(double, backend="eager")(3 * x).unique().tolist() == [3]
    with (
        pytest.raises(lk.UnsupportedError, match="constant"),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.jit.trace(double, x)
    assert torch.vmap(double)(x[None]).shape == (1, 1, 2, 6, 6)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="needs a gradient"):
        lk.sum(forward_ad.make_dual(x, x))


def test_a_single_pixel_keeps_its_layout(exact_backend):
    x = torch.ones(2, 1, 1, 3)
    last = lk.interpolate(x.permute(0, 3, 1, 2), 4, backend=exact_backend)
    first = lk.interpolate(torch.ones(2, 3, 1, 1), 4, backend=exact_backend)
    assert (last.stride(1), first.stride(1)) == (1, 16)


X = np.ones((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lk.interpolate(X, 2, mode="linear"), "mode 'linear' needs x with 3 axes"),
        (lambda: lk.interpolate(X[0, 0], 2), "needs x with 3 or 4 or 5 axes"),
        (lambda: lk.interpolate(X, 2, mode="bilinar"), "Did you mean 'bilinear'"),
        (lambda: lk.interpolate(X), "exactly one of size and scale_factor"),
        (lambda: lk.interpolate(X, 2, 2.0), "exactly one of size and scale_factor"),
        (lambda: lk.interpolate(X, (2, 0)), "size must be 2 sizes of at least 1"),
        (lambda: lk.interpolate(X, (2, 2, 2)), "size must be 2 sizes"),
        (lambda: lk.interpolate(X, 2.5), "size must be an integer"),
        (lambda: lk.interpolate(X, scale_factor=0.1), "scale_factor"),
        (lambda: lk.interpolate(X, scale_factor=np.nan), "scale_factor"),
        (lambda: lk.interpolate(X, scale_factor=[2]), "scale_factor must have 2"),
        (lambda: lk.interpolate(X, 2, align_corners=False), "align_corners"),
        (lambda: lk.interpolate(X, 2, antialias=True), "antialias"),
        (lambda: lk.interpolate(X, 2, recompute_scale_factor=True), "needs a scale_factor"),
        (lambda: lk.interpolate(X[:, :0], 2), "may be empty"),
        (lambda: lk.interpolate(X, 10**7), "from size, needs about"),
        (lambda: lk.interpolate_backward(X, (1, 3, 2, 2)), "does not fit input_size"),
        (lambda: lk.interpolate_backward(X, (2, 2)), "input_size must be 4 sizes"),
        (lambda: lk.interpolate_backward(X, (1, 2, 3, 3), scale_factor=2), "does not fit"),
        (lambda: lk.interpolate_backward(X.astype("u1"), X.shape), "format of grad"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_recomputed_scale_comes_from_the_sizes():
    for recompute, expected in ((None, [1, 1, 2]), (True, [1, 2, 3])):
        got = lk.interpolate([[[1.0, 2, 3]]], scale_factor=1.2, recompute_scale_factor=recompute)
        assert got.ravel().tolist() == expected
