"""A call of every op on tensors, beside the same formula in torch."""

from typing import Any, NamedTuple

import torch
from torch.nn import functional as f

import lowp_kernels as lk


class Sample(NamedTuple):
    op: str
    shapes: list
    ours: Any
    theirs: Any
    is_exact: bool = False
    """Whether its gradient is."""

    def operands(self, dtype, seed=0, batch=()):
        generator = torch.Generator().manual_seed(seed)
        found = [torch.randn((*batch, *shape), generator=generator) for shape in self.shapes]
        if self.op in ("log", "log1p", "sqrt", "rsqrt"):
            found[0] = found[0].abs()
        return [x.to(dtype) for x in found]


def _attention(**options):
    def theirs(q, k, v, mask=None):
        k, v = (x.expand(*q.shape[:-2], -1, -1) for x in (k, v))
        return f.scaled_dot_product_attention(q, k, v, mask, **options)

    return lambda q, k, v, mask=None: lk.attention(q, k, v, mask=mask, **options), theirs


def _pool(x):
    return f.fractional_max_pool2d(x, 3, (5, 6), _random_samples=torch.full((2, 3, 2), 0.25).to(x))


_MATH = [
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "erf", "sigmoid"),
    *("sin", "cos", "tan", "atan"),
]
_PAIR, _CUBE, _IMAGES = [(3, 1, 5), (4, 5)], [(3, 4, 5)], [(2, 3, 8, 9)]
_CUBIC = {"scale_factor": 1.5, "mode": "bicubic"}
_PRODUCTS = [[(5,), (5,)], [(5,), (2, 5, 3)], [(2, 4, 5), (5,)], [(2, 1, 4, 5), (3, 5, 6)]]

SAMPLES = [
    *(Sample(op, _CUBE, getattr(lk, op), getattr(torch, op)) for op in _MATH),
    *(
        Sample(op, _PAIR, getattr(lk, op), getattr(torch, op), True)
        for op in ("add", "subtract", "multiply")
    ),
    *(Sample(op, _PAIR, getattr(lk, op), getattr(torch, op)) for op in ("divide", "atan2")),
    Sample("subtract", [()], lambda x: lk.subtract(3, x), lambda x: 3 - x, True),
    Sample("multiply", _CUBE, lambda x: lk.multiply(x, 0.75), lambda x: x * 0.75, True),
    Sample("cast", _CUBE, lambda x: lk.cast(x, torch.float16), lambda x: x, True),
    Sample("sum", _CUBE, lambda x: lk.sum(x, (0, -1), dtype="f32"), lambda x: x.sum((0, 2)), True),
    Sample("mean", _CUBE, lambda x: lk.mean(x, 0, keepdims=True), lambda x: x.mean(0, True), True),
    Sample("sum_of_squares", _CUBE, lk.sum_of_squares, lambda x: (x * x).sum(), True),
    Sample("norm", _CUBE, lambda x: lk.norm(x, 1), lambda x: x.norm(dim=1)),
    Sample("var", _CUBE, lambda x: lk.var(x, [1, 2], correction=1), lambda x: x.var((1, 2))),
    Sample("logsumexp", _CUBE, lambda x: lk.logsumexp(x, (0, 2)), lambda x: x.logsumexp((0, 2))),
    Sample("softmax", _CUBE, lambda x: lk.softmax(x, 1), lambda x: x.softmax(1)),
    Sample("softmax", [()], lk.softmax, lambda x: x.softmax(0)),
    Sample("log_softmax", _CUBE, lk.log_softmax, lambda x: x.log_softmax(-1)),
    Sample("gelu", _CUBE, lk.gelu, f.gelu),
    Sample("gelu", _CUBE, lambda x: lk.gelu(x, "tanh"), lambda x: f.gelu(x, approximate="tanh")),
    Sample("silu", _CUBE, lk.silu, f.silu),
    Sample(
        "layer_norm",
        [*_CUBE, (4, 5), (4, 5)],
        lambda x, w, b: lk.layer_norm(x, x.shape[-2:], w, b),
        lambda x, w, b: f.layer_norm(x, (4, 5), w, b),
    ),
    Sample("layer_norm", _CUBE, lambda x: lk.layer_norm(x, 5), lambda x: f.layer_norm(x, [5])),
    Sample(
        "rms_norm",
        [*_CUBE, (5,)],
        lambda x, w: lk.rms_norm(x, 5, w),
        lambda x, w: f.rms_norm(x, [5], w, 2**-23),
    ),
    Sample(
        "group_norm",
        [(2, 6, 3, 4), (6,), (6,)],
        lambda x, w, b: lk.group_norm(x, 2, w, b),
        lambda x, w, b: f.group_norm(x, 2, w, b),
    ),
    *(Sample("matmul", shapes, lk.matmul, torch.matmul, True) for shapes in _PRODUCTS),
    Sample("linear", [*_CUBE, (6, 5), (6,)], lk.linear, f.linear, True),
    Sample("linear", [(5,), (6, 5)], lk.linear, f.linear, True),
    Sample("attention", [(2, 3, 4, 5), (3, 6, 5), (1, 6, 2), (4, 6)], *_attention(scale=0.5)),
    Sample("attention", [(300, 4), (280, 4), (280, 3)], *_attention(is_causal=True)),
    Sample(
        "interpolate",
        _IMAGES,
        lambda x: lk.interpolate(x, **_CUBIC),
        lambda x: f.interpolate(x, **_CUBIC),
        True,
    ),
    Sample(
        "interpolate_backward",
        [(2, 3, 8)],
        lambda x: lk.interpolate_backward(x, (2, 3, 4)),
        lambda x: x.unflatten(2, (4, 2)).sum(3),
        True,
    ),
    Sample(
        "fractional_max_pool2d",
        _IMAGES,
        lambda x: lk.fractional_max_pool2d(x, 3, (5, 6), 0.25),
        _pool,
        True,
    ),
]
IDS = [sample.op for sample in SAMPLES]
