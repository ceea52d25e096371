"""The gradients of interpolation and of pooling."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from lowp_kernels.api import images, reductions
from lowp_kernels.api.in_torch.invocation import POOL, Invocation


def _interpolation(call: Invocation, grad: Tensor) -> Any:
    """It and its transpose are each other's gradient, on the backend that the call chose."""
    (x,), options = call.operands, call.options
    method = {name: options[name] for name in ("mode", "align_corners", "antialias")}
    method |= {"backend": call.backend, "accuracy": call.accuracy}
    factor = None if options.get("recompute_scale_factor") else options["scale_factor"]
    if call.name == "interpolate":
        return [
            lambda: images.interpolate_backward(grad, tuple(x.shape), scale_factor=factor, **method)
        ]
    size = tuple(x.shape[2:]) if factor is None else None
    return [lambda: images.interpolate(grad, size, factor, **method)]


def _pool(call: Invocation, grad: Tensor) -> Any:
    """Results a window's size apart never share a winner, so each such set is one scatter."""
    (x, indices), size = call.operands, call.options["kernel_size"]
    height, width = size if isinstance(size, tuple | list) else (size, size)
    empty, planes = grad.new_zeros(x.shape).flatten(2), []
    for row, column in product(range(height), range(width)):
        own = ..., slice(row, None, height), slice(column, None, width)
        planes.append(empty.scatter(2, indices[own].flatten(2), grad[own].flatten(2)))
    return [lambda: reductions.sum(torch.stack(planes), 0).reshape(x.shape)]


RULES: dict[str, Any] = {
    "interpolate": _interpolation,
    "interpolate_backward": _interpolation,
    POOL: _pool,
}
