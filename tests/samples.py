"""Inputs that both the kernels and the reference are tested on."""

import itertools
import math

import numpy as np
from hypothesis import strategies as st

from tests.oracle import FLOATS, GFLOAT, array, every_value, random_bits, wide

POLICIES = [
    {"rounding": rounding, "saturate": saturate}
    for rounding, saturate in itertools.product(["nearest_even", "toward_zero"], [False, True])
]


def hard_floats(source, target):
    """Every value of a small format. Otherwise the target's values and midpoints, with their
    neighbours, and random bits."""
    if np.dtype(source).itemsize <= 2:
        return every_value(source)
    rng = np.random.default_rng(0)
    small = np.dtype(target).itemsize <= 2
    codes = every_value(target) if small else random_bits(rng, (3000,), target)
    following = (codes.view(f"u{codes.itemsize}") + 1).view(target)
    info = GFLOAT.get(target, GFLOAT["float16"])
    with np.errstate(all="ignore"):
        past = info.max + 2.0 ** (info.emax - info.precision) * np.arange(3)
        edges = [*past, info.smallest / 2, 0, np.inf, 3.4028235677973366e38, 1e300, 255.5, 5e-324]
        points = np.concatenate([wide(codes), wide(codes) / 2 + wide(following) / 2, edges])
        points = np.concatenate([points, np.negative(edges)]).astype(source)
        neighbours = [np.nextafter(points, np.array(end, source)) for end in (-np.inf, np.inf)]
    return np.concatenate([points, *neighbours, random_bits(rng, (5000,), source)])


def hard_integers(source):
    info = np.iinfo(source)
    values = {0, info.min, info.max, info.max - 1, 255, 256, 448, 464, 465, 65519, 65520}
    for top, precision, odd, nudge in itertools.product(
        range(64), (3, 4, 8, 11, 24, 53), (0, 1, 3, -1), (-1, 0, 1)
    ):
        if top >= precision:
            value = 2**top + odd * 2 ** (top - precision) + nudge
            values |= {value, -value}
    return np.array(sorted(v for v in values if info.min <= v <= info.max), source)


@st.composite
def matrices(draw):
    """Rows of few distinct magnitudes, so that ties, cancellation and overflow are common."""
    dtype = draw(st.sampled_from(FLOATS))
    info = GFLOAT[dtype]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.sampled_from([1, 3, 20])), draw(st.sampled_from([1, 2, 3, 4, 6, 17, 65, 140]))
    lowest, top = 2 - info.bias - info.precision, math.frexp(info.max)[1] - 1
    centre = draw(st.sampled_from([lowest, 1 - info.bias, 0, top]))
    spread = draw(st.sampled_from([0, 2, info.precision + 1, 60, 3000]))
    exponents = np.clip(centre + rng.integers(-spread, spread + 1, shape), lowest, top)
    digits = draw(st.sampled_from([0, 2, info.precision - 1]))
    values = np.ldexp(1 + rng.integers(0, 2**digits, shape) / 2**digits, exponents)
    values = np.minimum(values, info.max) * rng.choice([-1, 0, 1, 1], shape)
    if draw(st.booleans()):
        pairs = draw(st.sampled_from([shape[1] // 2, shape[1] // 3]))
        values[:, shape[1] - pairs :] = -values[:, :pairs]
    if draw(st.integers(0, 7)) == 0:
        values.flat[rng.integers(0, values.size, 3)] = rng.choice([np.nan, np.inf, -np.inf], 3)
    return array(values, dtype)
