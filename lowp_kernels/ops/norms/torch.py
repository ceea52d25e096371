"""The torch rules of the variance and of the norms: gradients, vmap, and stand-ins for torch's.

A gradient is given as *terms*, which the caller sums to the operand's shape and rounds once.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from lowp_kernels.ops import BUILT_IN
from lowp_kernels.ops import torch_rules as shared
from lowp_kernels.ops.norms.definition import RMS_EPS
from lowp_kernels.ops.op import Axes
from lowp_kernels.ops.reductions import torch as reductions
from lowp_kernels.ops.torch_rules import Invocation, OurOp, Rules, Terms


def _var_terms(call: Invocation, x: Tensor, grad: Tensor) -> Tensor:
    mean = reductions.in_float64(call.run, "mean", x, reductions.reduced_axes(call))
    divisor = torch.sym_max(reductions.reduced_count(call) - call.options["correction"], 0)  # type: ignore[no-untyped-call]
    return 2 * grad / divisor * (x.double() - mean)


def _norm_terms(
    call: Invocation, grad: Tensor, rows: Tensor, axes: Sequence[int], weight: Tensor | None
) -> Terms:
    """Give the terms for x, the weight and the bias, each in the shape of x.

    `rows` is x in the shape in which it is normalised along `axes`. `weight` broadcasts to x.
    """

    def mean(values: Tensor) -> Tensor:
        return reductions.in_float64(call.run, "mean", values, axes)

    is_centred, eps, wide = call.op.name != "rms_norm", call.options["eps"], grad.double()
    deviations = rows.double() - mean(rows) if is_centred else rows.double()
    scale = 1 / torch.sqrt(mean(deviations * deviations) + (RMS_EPS if eps is None else eps))
    normal = deviations * scale

    def of_x() -> Tensor:
        # With g = grad * weight and n = normal, this is (g - mean(g) - n * mean(g * n)) * scale.
        scaled = (wide if weight is None else wide * weight).reshape(rows.shape)
        rest = scaled - normal * mean(scaled * normal)
        return ((rest - mean(scaled) if is_centred else rest) * scale).reshape(grad.shape)

    return of_x, lambda: wide * normal.reshape(grad.shape), lambda: grad


def _last_axes_gradient(call: Invocation, grad: Tensor) -> Terms:
    (x, weight, *_), sizes = call.operands, call.options["normalized_shape"]
    count = len(sizes) if isinstance(sizes, tuple | list) else 1
    return _norm_terms(call, grad, x, range(-count, 0), weight)


def _group_norm_gradient(call: Invocation, grad: Tensor) -> Terms:
    (x, weight, _), groups = call.operands, call.options["num_groups"]
    rows = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    weight = None if weight is None else weight.reshape(-1, *[1] * (x.ndim - 2))
    of_x, of_weight, of_bias = _norm_terms(call, grad, rows, [2], weight)
    # With the channels last, the terms broadcast against a weight and a bias.
    return of_x, lambda: of_weight().movedim(1, -1), lambda: of_bias().movedim(1, -1)


def _var_as_torch(
    ours: OurOp,
    input: Tensor,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    # torch also has the overload var(input, unbiased).
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    correction = int(unbiased) if correction is None else correction
    return ours(input, reductions.axis_of(dim), correction=correction, keepdims=keepdim)


def _norm_as_torch(ours: OurOp, input: Tensor, *arguments: object, **keywords: object) -> Tensor:
    """Drop torch's flag for cuDNN, which is a keyword or the fifth argument after the input."""
    options = {k: x for k, x in keywords.items() if k not in ("cudnn_enable", "cudnn_enabled")}
    return ours(input, *arguments[:4], **options)


def _like_x(call: Invocation) -> list[Tensor]:
    return [call.empty(call.operands[0].shape)]


RULES = [
    Rules(
        BUILT_IN["var"],
        {**reductions.AXIS_OPTIONS, "correction": shared.REAL},
        gradient=partial(reductions.reduction_gradient, _var_terms),
        batch=reductions.batch_along_axes,
        replaces={"var": _var_as_torch},
    ),
    *(
        Rules(
            BUILT_IN[name],
            {"normalized_shape": shared.INTEGERS, "eps": shared.REAL},
            empty_results=_like_x,
            gradient=_last_axes_gradient,
            batch=shared.batch_rows,
            replaces={name: _norm_as_torch},
        )
        for name in ("layer_norm", "rms_norm")
    ),
    Rules(
        BUILT_IN["group_norm"],
        {"num_groups": shared.INTEGER, "eps": shared.REAL},
        empty_results=_like_x,
        arrange=shared.keep_channels_last,
        gradient=_group_norm_gradient,
        batch=shared.batch_images,
        replaces={"group_norm": _norm_as_torch},
    ),
]
