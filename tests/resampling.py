"""Resampling as matrices of fractions, and calls to try. Nothing here uses the package."""

import math
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

from tests import oracle

FORMATS = ["bfloat16", "float16", "float32", "float64", "uint8"]
MODES = {
    1: ["nearest", "nearest-exact", "area", "linear"],
    2: ["nearest", "nearest-exact", "area", "bilinear", "bilinear", "bicubic", "bicubic"],
    3: ["nearest", "nearest-exact", "area", "trilinear"],
}
HALF = Fraction(1, 2)


def kernel(x, mode, a):
    x = abs(x)
    if mode != "bicubic":
        return max(1 - x, Fraction(0))
    if x < 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * x**3 - 5 * a * x**2 + 8 * a * x - 4 * a if x < 2 else Fraction(0)


def matrix(n, m, scale, mode, align_corners=None, antialias=False):
    step = Fraction(n, m) if scale is None else 1 / Fraction(scale).limit_denominator(10**6)
    if align_corners:
        step = Fraction(n - 1, m - 1) if m > 1 else Fraction(0)
    weights = np.full((m, n), Fraction(0))
    for i, row in enumerate(weights):
        centre = (i + HALF) * step
        if mode.startswith("nearest"):
            row[min(int(i * step if mode == "nearest" else centre), n - 1)] += 1
        elif mode == "area":
            row[math.floor(Fraction(i * n, m)) : math.ceil(Fraction((i + 1) * n, m))] += 1
        elif antialias:
            row[:] = [kernel((j + HALF - centre) / max(step, 1), mode, -HALF) for j in range(n)]
        else:
            source = i * step if align_corners else centre - HALF
            for j in range(math.floor(source) - 2, math.floor(source) + 4):
                row[min(max(j, 0), n - 1)] += kernel(source - j, mode, Fraction(-3, 4))
        row /= row.sum()
    return weights


def exact(x, matrices):
    """Fractions, and floats where the result is not finite."""
    values = oracle.wide(x)
    finite = np.isfinite(values)
    result = np.frompyfunc(Fraction, 1, 1)(np.where(finite, values, 0))
    special = np.where(finite, 0, values)
    for weights in matrices:
        rows = [np.flatnonzero(row) for row in weights]
        result, special = np.moveaxis(result, 2, -1), np.moveaxis(special, 2, -1)
        pairs = list(zip(rows, weights, strict=True))
        result = np.stack([(result[..., k] * w[k]).sum(-1) + Fraction(0) for k, w in pairs], -1)
        with np.errstate(invalid="ignore"):
            special = np.stack(
                [(special[..., k] * w[k].astype(float)).sum(-1) for k, w in pairs], -1
            )
    return np.where(special != 0, special.astype(object), result)


def rounded(values, dtype):
    results = [oracle.round_fraction(value, dtype) for value in values.ravel()]
    return oracle.array(results, dtype).reshape(values.shape)


def data(rng, shape, dtype, kind):
    if dtype == "uint8":
        return (
            rng.integers(0, 256, shape) if kind == "normal" else 255 * rng.integers(0, 2, shape)
        ).astype(dtype)
    if kind == "bits":
        return oracle.random_bits(rng, shape, dtype)
    info, values = oracle.GFLOAT[dtype], rng.standard_normal(shape)
    if kind == "ties":
        values = rng.choice([-1, 0, 1, 1, 1 + 2.0 ** (1 - info.precision), info.smallest], shape)
    elif kind == "edges":
        values = rng.integers(-3, 4, shape) * rng.choice([info.smallest, info.max / 3.001])
    elif kind == "special":
        values.flat[rng.integers(0, values.size, 3)] = [np.nan, np.inf, -np.inf]
    return oracle.array(values, dtype)


KINDS = ["normal", "ties", "bits", "edges", "special"]


@st.composite
def calls(draw, backward=False):
    """The op's name, its input and arguments, and its matrices."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rank = rng.choice([1, 2, 2, 2, 3])
    options = {"mode": str(rng.choice(MODES[rank]))}
    if options["mode"] not in MODES[1][:3]:
        options["align_corners"] = bool(rng.integers(3) == 0)
        options["antialias"] = bool(rank == 2 and rng.integers(2))
    longest = [40, 11, 5][rank - 1]
    small, large = (tuple(map(int, rng.integers(1, longest + 1, rank))) for _ in range(2))
    scales = [None] * rank
    if rng.integers(2):
        scales = [float(rng.choice([2, 1.5, 1.2, 1.0, math.pi / 2, 0.61 + 1 / n])) for n in small]
        large = tuple(math.floor(n * s) for n, s in zip(small, scales, strict=True))
    matrices = [matrix(*axis, **options) for axis in zip(small, large, scales, strict=True)]
    planes = int(rng.choice([1, 2])), int(rng.choice([1, 2, 3, 9 if rank < 3 else 1]))
    dtype = str(rng.choice(FORMATS[: 4 if backward else 5]))
    x = data(rng, planes + (large if backward else small), dtype, rng.choice(KINDS))
    if rng.integers(2):
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    if scales[0] is not None:
        options["scale_factor"] = tuple(scales)
    elif not backward:
        options["size"] = large
    if backward:
        options["input_size"] = planes + small
        return "interpolate_backward", x, options, [weights.T for weights in matrices]
    return "interpolate", x, options, matrices
