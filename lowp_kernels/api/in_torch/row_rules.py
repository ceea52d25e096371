"""The gradients of the reductions, of softmax and of the norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowp_kernels.api import general, layers, reductions
from lowp_kernels.api.in_torch.elementwise_rules import power
from lowp_kernels.api.in_torch.invocation import Invocation


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reductions.sum(x, tuple(axes), keepdims=True, dtype="float64")


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reductions.mean(x, tuple(axes), keepdims=True, dtype="float64")


def _centred(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.double() - _mean(x, axes)


def _reduction(call: Invocation, grad: Tensor) -> Any:
    (x,), axes, name = call.operands, call.axes(), call.name
    count = math.prod(x.shape[axis] for axis in axes)
    g = grad.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]).double()

    def terms() -> Tensor:
        if name in ("sum", "mean") or x.numel() == 0:
            return general.cast(g / count if name == "mean" else g, x.dtype).expand(x.shape)
        if name == "sum_of_squares":
            return 2 * g * x.double()
        if name == "norm":
            norm = reductions.norm(x, tuple(axes), keepdims=True, dtype="float64")
            return g * (x.double() / torch.where(norm == 0, 1, norm))
        if name == "var":
            return 2 * g / torch.sym_max(count - call.options["correction"], 0) * _centred(x, axes)  # type: ignore[no-untyped-call]
        powers = power(x.double() - (x.amax(axes, keepdim=True) if axes else x).detach())
        return g / _sum(powers, axes) * powers

    return [terms]


def _softmax(call: Invocation, grad: Tensor) -> Any:
    (x,), axes, g = call.operands, call.axes(), grad.double()
    shares = layers.softmax(x.float(), call.options["axis"]).double()
    if call.name == "softmax":
        return [lambda: shares * (g - _sum(shares * g, axes))]
    return [lambda: g - shares * _sum(grad, axes)]


def _norm(call: Invocation, grad: Tensor) -> Any:
    (x, weight, *_), options, centres = call.operands, call.options, call.name != "rms_norm"
    g = grad.double()
    if call.name == "group_norm":
        shape, axes = (
            (x.shape[0], options["num_groups"], math.prod(x.shape[1:]) // options["num_groups"]),
            [2],
        )
        weight = None if weight is None else weight.reshape(-1, *[1] * (x.ndim - 2))
    else:
        given = options["normalized_shape"]
        shape, axes = x.shape, [*range(-len(given) if isinstance(given, tuple | list) else -1, 0)]
    deviations = _centred(x.reshape(shape), axes) if centres else x.double()
    eps = 2.0**-23 if options["eps"] is None else options["eps"]
    scale = 1 / torch.sqrt(_mean(deviations * deviations, axes) + eps)
    normal = deviations * scale

    def of_x() -> Tensor:
        scaled = (g if weight is None else g * weight).reshape(shape)
        rest = scaled - normal * _mean(scaled * normal, axes)
        return ((rest - _mean(scaled, axes) if centres else rest) * scale).reshape(x.shape)

    def by_channel(terms: Tensor) -> Tensor:
        return terms.movedim(1, -1) if call.name == "group_norm" else terms

    return of_x, lambda: by_channel(g * normal.reshape(x.shape)), lambda: by_channel(grad)


RULES: dict[str, Any] = {
    **dict.fromkeys(["sum", "mean", "sum_of_squares", "norm", "var", "logsumexp"], _reduction),
    **dict.fromkeys(["softmax", "log_softmax"], _softmax),
    **dict.fromkeys(["layer_norm", "rms_norm", "group_norm"], _norm),
}
