import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from onnx import helper
from onnx.reference import ReferenceEvaluator

import lowp_kernels as lk
from tests import oracle, resampling
from tests.kernels.test_interpolate import METHODS


@settings(max_examples=250)
@given(call=resampling.calls() | resampling.calls(backward=True))
def test_agrees_with_fractions(call):
    op, x, options, matrices = call
    dtype, exact = x.dtype.name, lk.reference(op, x, **options)
    values = resampling.exact(x, matrices)
    right = resampling.rounded(values, dtype)
    error = lk.ulp_error(right, exact)
    assert error.misrounded == 0
    if dtype != "uint8":
        scales = resampling.exact(np.abs(oracle.wide(x)), [np.abs(m) for m in matrices])
        rows = zip(oracle.wide(right).ravel(), values.ravel(), scales.ravel(), strict=True)
        figures = [
            [abs(Fraction(got) - value) / oracle.spacing(at, dtype) for at in (value, scale)]
            for got, value, scale in rows
            if math.isfinite(got)
        ]
        expected = [float(max(column)) for column in zip([0, 0], *figures, strict=True)]
        assert [error.max_ulp, error.scaled_ulp] == pytest.approx(expected, abs=1e-6)


def distance(op, x, result, *arguments, **options):
    """In float32 spacings of the terms, so that float64's own rounding stays under 0.51."""
    exact = lk.reference(op, x, *arguments, **options)
    return lk.ulp_error(result.astype(np.float32), exact).scaled_ulp


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("size", [(5, 29), (17, 7)])
def test_agrees_with_torch_in_float64(method, size):
    rng = np.random.default_rng(0)
    x, grad = (rng.random((1, 2, *shape), np.float32) + 1 for shape in ((11, 13), size))
    forward = lk.interpolate(x.astype(float), size, **method, backend="torch")
    assert distance("interpolate", x, forward, size, **method) < 0.51
    backward = lk.interpolate_backward(grad.astype(float), x.shape, **method, backend="torch")
    assert distance("interpolate_backward", grad, backward, x.shape, **method) < 0.51


@pytest.mark.parametrize("size", [(5, 29), (17, 7)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"mode": "nearest"}, ("nearest", "asymmetric", {"nearest_mode": "floor"})),
        (
            {"mode": "nearest-exact"},
            ("nearest", "half_pixel", {"nearest_mode": "round_prefer_ceil"}),
        ),
        ({"mode": "bilinear"}, ("linear", "half_pixel", {})),
        ({"mode": "bicubic"}, ("cubic", "half_pixel", {})),
        ({"mode": "bicubic", "align_corners": True}, ("cubic", "align_corners", {})),
        (
            {"mode": "bicubic", "antialias": True},
            ("cubic", "half_pixel", {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}),
        ),
    ],
)
def test_agrees_with_onnx(ours, theirs, size):
    mode, coordinates, more = theirs
    node = helper.make_node(
        "Resize",
        ["x", "", "", "sizes"],
        ["y"],
        mode=mode,
        coordinate_transformation_mode=coordinates,
        **more,
    )
    x = np.random.default_rng(0).random((1, 1, 11, 13), np.float32) + 1
    feeds = {"x": x.astype(float), "sizes": np.array([1, 1, *size])}
    evaluator = ReferenceEvaluator(node)
    # Left as the float32 that ONNX stores, the coefficient would pull the weights into float32.
    evaluator.rt_nodes_[0].cubic_coeff_a = more.get("cubic_coeff_a", -0.75)
    (result,) = evaluator.run(None, feeds)
    assert distance("interpolate", x, result, size, **ours) < 0.51


@pytest.mark.parametrize(
    ("peer", "method"),
    [
        *(
            ("opencv", {"mode": m})
            for m in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        ),
        ("pillow", {"mode": "nearest-exact"}),
        *(("pillow", {"mode": mode, "antialias": True}) for mode in ("bilinear", "bicubic")),
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_image_peers_compute_the_same_op(peer, method, dtype):
    pixels = np.random.default_rng(0).integers(90, 160, (2, 15, 21, 3)).astype(dtype)
    for x in (pixels.transpose(0, 3, 1, 2), pixels.transpose(0, 3, 1, 2).copy()):
        for size in [(5, 7), *([] if method["mode"] == "area" else [(19, 11)])]:
            got, expected = (lk.interpolate(x, size, **method, backend=b) for b in (peer, "numpy"))
            np.testing.assert_allclose(
                oracle.wide(got), expected, atol=1 if dtype == "uint8" else 0.01
            )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_fast_image_resize_computes_the_same_op(mode, channels):
    pixels = np.random.default_rng(0).integers(90, 160, (2, 15, 21, channels), np.uint8)
    for x in (pixels.transpose(0, 3, 1, 2), pixels.transpose(0, 3, 1, 2).copy()):
        got, expected = (
            lk.interpolate(x, (5, 27), mode=mode, antialias=True, backend=backend)
            for backend in ("fast-image-resize", "numpy")
        )
        np.testing.assert_allclose(oracle.wide(got), expected, atol=1)


@pytest.mark.parametrize(
    ("peer", "method"),
    [
        ("fast-image-resize", {"mode": "bicubic"}),
        ("opencv", {"mode": "bilinear", "antialias": True}),
        ("opencv", {"mode": "bilinear", "align_corners": True}),
        ("opencv", {"mode": "area"}),
        ("pillow", {"mode": "bicubic"}),
    ],
)
def test_the_image_peers_decline_what_they_define_otherwise(peer, method):
    with pytest.raises((lk.UnsupportedError, NotImplementedError)):
        lk.interpolate(np.ones((1, 1, 7, 7), np.uint8), 3, **method, backend=peer)
