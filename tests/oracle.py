"""Expected values from gfloat, MPFR and plain fractions. Nothing here uses the package."""

import math
from fractions import Fraction

import gfloat.formats
import gmpy2
import ml_dtypes  # noqa: F401 (gives NumPy the names of its formats)
import numpy as np

GFLOAT = {
    "bfloat16": gfloat.formats.format_info_bfloat16,
    "float16": gfloat.formats.format_info_binary16,
    "float32": gfloat.formats.format_info_binary32,
    "float64": gfloat.formats.format_info_binary64,
    "float8_e4m3fn": gfloat.formats.format_info_ocp_e4m3,
    "float8_e5m2": gfloat.formats.format_info_ocp_e5m2,
}
FLOATS = list(GFLOAT)


def _fnuz(name, precision, bias):
    return gfloat.FormatInfo(
        name, 8, precision, bias=bias, is_signed=True, domain=gfloat.Domain.Finite,
        has_nz=False, num_high_nans=0, has_subnormals=True, is_twos_complement=False,
    )  # fmt: skip


GFLOAT |= {
    "float8_e4m3fnuz": _fnuz("e4m3fnuz", 4, 8),
    "float8_e5m2fnuz": _fnuz("e5m2fnuz", 3, 16),
    "float6_e2m3fn": gfloat.formats.format_info_ocp_e2m3,
    "float6_e3m2fn": gfloat.formats.format_info_ocp_e3m2,
    "float4_e2m1fn": gfloat.formats.format_info_ocp_e2m1,
    "float8_e8m0fnu": gfloat.formats.format_info_ocp_e8m0,
}
MORE_FLOATS = [name for name in GFLOAT if name not in FLOATS]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
REDUCTIONS = ["sum", "mean", "sum_of_squares", "norm"]


def array(values, dtype):
    """Values that the format holds exactly."""
    return np.array(values, np.float64).astype(dtype)


def wide(x):
    with np.errstate(invalid="ignore"):
        return np.asarray(x).astype(np.float64)


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    count = 2 ** GFLOAT[dtype].k if dtype in MORE_FLOATS else 256**size
    return np.arange(count).astype(f"u{size}").view(dtype)


def random_bits(rng, shape, dtype):
    count = math.prod(shape) * np.dtype(dtype).itemsize
    return rng.integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def assert_same(got, expected):
    """The same format, shape and bits, but for a NaN's sign and payload."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    a, b = wide(got), wide(expected)
    wrong = ~(((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b)))
    assert not wrong.any(), (np.argwhere(wrong)[:4], a[wrong][:4], b[wrong][:4])


def spacing(value, dtype):
    """At a Fraction, with no upper limit on the exponent."""
    if dtype == "uint8":
        return Fraction(1)
    info, size = GFLOAT[dtype], abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    lowest = info.has_subnormals - info.bias
    exponent = max(exponent, lowest) if size else lowest
    return Fraction(2) ** (exponent - info.precision + 1)


def round_fraction(value, dtype, rounding="nearest_even", saturate=False):
    """A Fraction, or a float that is not finite, as the nearest float of the format."""
    if isinstance(value, float):
        return value
    step = spacing(value, dtype)
    size = (round if rounding == "nearest_even" else math.trunc)(abs(value) / step) * step
    if dtype == "uint8":
        return float(min(size, 255)) if value > 0 else 0.0
    largest = GFLOAT[dtype].max
    if size > largest:
        size = largest if saturate or rounding == "toward_zero" else math.inf
    return -float(size) if value < 0 else float(size)


def reduce_row(op, row):
    """A Fraction, or a float that is not finite. A root is good to 5000 bits."""
    squares = op in ("sum_of_squares", "norm")
    if specials := [abs(x) if squares else x for x in row if not math.isfinite(x)]:
        return sum(specials)
    total = sum((Fraction(x) ** (2 if squares else 1) for x in row), Fraction(0))
    if op == "mean":
        return total / len(row) if row else math.nan
    if op == "norm":
        with gmpy2.context(precision=5000):
            root = gmpy2.sqrt(gmpy2.mpfr(gmpy2.mpq(total.numerator, total.denominator)))
        return Fraction(*map(int, root.as_integer_ratio()))
    return total


def reduce_rows(op, x, dtype):
    """Over the last axis of a matrix."""
    return array([round_fraction(reduce_row(op, row), dtype) for row in wide(x).tolist()], dtype)


def cast_floats(x, dtype, rounding="nearest_even", saturate=False):
    values = wide(x)
    if dtype == "uint8":
        clamped = np.clip(np.nan_to_num(values), 0, 255)
        return (np.rint if rounding == "nearest_even" else np.trunc)(clamped).astype(dtype)
    mode = (
        gfloat.RoundMode.TiesToEven if rounding == "nearest_even" else gfloat.RoundMode.TowardZero
    )
    if dtype == "float64":
        return np.clip(values, -GFLOAT[dtype].max, GFLOAT[dtype].max) if saturate else values
    with np.errstate(all="ignore"):
        rounded = gfloat.round_ndarray(GFLOAT[dtype], values, mode, saturate)
        # gfloat leaves an infinite input infinite even when it saturates.
        infinite = np.copysign(GFLOAT[dtype].max if saturate else np.inf, values)
        return np.where(np.isinf(values), infinite, rounded).astype(dtype)


def cast_integers(x, dtype, **policy):
    return array([round_fraction(Fraction(v), dtype, **policy) for v in x.tolist()], dtype)
