"""Seeded calls of each layer, on finite data that often ties, cancels and overflows."""

import math

import numpy as np

from tests.oracle import FLOATS, GFLOAT, array

FORMATS = ["bfloat16", "float16", "float32"]
LAYERS = [
    *("softmax", "log_softmax", "logsumexp", "var", "layer_norm", "rms_norm", "group_norm"),
    *("matmul", "linear", "attention"),
]


def hard(rng, shape, dtype):
    info, style = GFLOAT[dtype], rng.integers(8)
    lowest, top = 2 - info.bias - info.precision, math.frexp(info.max)[1] - 1
    if style == 0:
        values = rng.standard_normal(shape) * rng.choice([0.1, 1, 8])
    elif style == 1:
        values = rng.integers(-2, 3, shape) * rng.choice([0.25, 1, 32])
    elif style == 2:
        values = 64 + rng.integers(0, 3, shape) * 2.0 ** (7 - info.precision)
    elif style == 3:
        values = np.resize(rng.choice([-1.0, 0, 1, 3], rng.integers(1, 3)), shape)
    else:
        centre = rng.choice([lowest, 1 - info.bias, 0, 0, 0, top])
        spread = rng.choice([0, 2, info.precision + 1, 60, 300])
        exponents = np.clip(centre + rng.integers(-spread, spread + 1, shape), lowest, top)
        digits = rng.choice([0, 2, info.precision - 1])
        values = np.ldexp(1 + rng.integers(0, 2**digits, shape) / 2**digits, exponents)
        values = np.minimum(values, info.max) * rng.choice([-1, 0, 1, 1], shape)
        if pairs := rng.choice([0, shape[-1] // 2, shape[-1] // 3]):
            values[..., -pairs:] = -values[..., :pairs]
    return array(values, dtype)


def call(op, dtype, seed, lengths=(1, 2, 3, 4, 8, 17)):
    """The arguments and the options. `lengths` are the sizes that an axis may have."""
    rng = np.random.default_rng(seed)
    rows, width, other = (int(n) for n in rng.choice(lengths, 3))
    x = hard(rng, (rows, width), dtype)
    eps = float(rng.choice([2.0**-400, 1e-5, 0.75, 3]))

    def parameter(*shape):
        return hard(rng, shape, rng.choice([dtype, "float32"]))

    if op in ("softmax", "log_softmax"):
        return [x], {}
    if op == "logsumexp":
        return [x], {"axis": 1}
    if op == "var":
        return [x], {"axis": 1, "correction": float(rng.choice([0, 0.5, min(width - 1, 1)]))}
    if op == "layer_norm":
        return [x, width, parameter(width), parameter(width), eps], {}
    if op == "rms_norm":
        return [x, width, parameter(width), eps], {}
    if op == "group_norm":
        groups, channels = rng.integers(1, 4), min(other, 24)
        x = hard(rng, (2, groups * channels, width), dtype)
        return [x, groups, parameter(x.shape[1]), parameter(x.shape[1]), eps], {}
    if op == "matmul":
        return [x, hard(rng, (other, width), dtype).T], {
            "dtype": rng.choice([*FLOATS, dtype]).item()
        }
    if op == "linear":
        return [x, parameter(other, width), parameter(other)], {}
    masks = [None, None, rng.random((rows, other)) < 0.6, parameter(rows, other)]
    options = {
        "mask": masks[rng.integers(4)],
        "is_causal": bool(rng.integers(2)),
        "scale": float(rng.choice([1 / math.sqrt(width), 1, -0.3, 0, 1e300], p=[0.6, *[0.1] * 4])),
    }
    value = hard(rng, (rng.choice(lengths), other), dtype).T
    return [x, hard(rng, (other, width), dtype), value], options
