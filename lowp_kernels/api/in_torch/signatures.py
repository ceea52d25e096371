"""torch's functions that one of our ops computes, each under the signature that torch gives it.

A function here raises TypeError or ValueError for a call that our op cannot take.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lowp_kernels.api import elementwise, images, layers, reductions

_TORCH_KEYWORDS = {
    "axis": "dim",
    "keepdims": "keepdim",
    **dict.fromkeys(["a", "x", "x1"], "input"),
    "x2": "other",
}
"""NumPy's keywords, which torch's built-in functions accept in place of their own."""


def with_torch_keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Spell each keyword as torch's signatures do, and drop `out=None`."""
    return {
        _TORCH_KEYWORDS.get(keyword, keyword): value
        for keyword, value in kwargs.items()
        if not (keyword == "out" and value is None)
    }


def _converted(input: Tensor, dtype: Any) -> Tensor:
    """Convert the operand to a function's `dtype=`, as torch does before it computes."""
    converted = input.to(dtype or input.dtype)
    if not converted.is_floating_point():
        raise TypeError(f"it has dtype={converted.dtype}")
    return converted


def _axes(dim: Any) -> Any:
    """To torch, no axes means all."""
    return (tuple(dim) or None) if isinstance(dim, tuple | list) else dim


def _softmax(
    op: Any, backend: Any, input: Tensor, dim: int, dtype: Any = None, _stacklevel: int = 3
) -> Any:
    return op(_converted(input, dtype), dim, backend=backend)


def _reduce(
    op: Any,
    backend: Any,
    input: Tensor,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Any:
    return op(_converted(input, dtype), _axes(dim), keepdims=keepdim, backend=backend)


def _var(
    backend: Any,
    input: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Any:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    correction = int(unbiased) if correction is None else correction
    return layers.var(input, _axes(dim), correction=correction, keepdims=keepdim, backend=backend)


def _like_ours(op: Any, backend: Any, input: Tensor, *arguments: Any, **options: Any) -> Any:
    return op(input, *arguments, **options, backend=backend)


def _norm(
    op: Any,
    backend: Any,
    input: Tensor,
    *arguments: Any,
    cudnn_enable: bool = True,
    cudnn_enabled: bool = True,
    **options: Any,
) -> Any:
    return op(input, *arguments[:4], **options, backend=backend)


def _silu(backend: Any, input: Tensor, inplace: bool = False) -> Any:
    """`run_exactly` has already turned an in-place call into one that is not."""
    return layers.silu(input, backend=backend)


def _atan2(backend: Any, input: Tensor, other: Tensor) -> Any:
    dtype = torch.result_type(input, other)
    return elementwise.atan2(input.to(dtype), other.to(dtype), backend=backend)


def _matmul(
    rank: int | None, backend: Any, input: Tensor, other: Any = None, *, mat2: Any = None
) -> Any:
    other = mat2 if other is None else other
    if not torch.is_tensor(other) or (
        rank and (input.ndim, other.ndim, input.shape[:-2]) != (rank, rank, other.shape[:-2])
    ):
        raise ValueError("the operands do not fit")
    return layers.matmul(input, other, backend=backend)


def _addmm(
    backend: Any, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Any:
    if (beta, alpha, mat1.ndim) != (1, 1, 2):
        raise ValueError("it has a factor")
    if input.shape != mat2.shape[1:]:
        raise ValueError("what it adds is not a bias")
    return layers.linear(mat1, mat2.mT, input, backend=backend)


def _attention(
    backend: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise ValueError("it has dropout")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    return layers.attention(
        query, key, value, mask=attn_mask, is_causal=is_causal, scale=scale, backend=backend
    )


_MATH = (
    "exp",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "atan",
    "tanh",
    "erf",
    "sigmoid",
)
_BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: partial(_like_ours, getattr(elementwise, name)) for name in _MATH},
    **{name: partial(_like_ours, getattr(layers, name)) for name in ("gelu", "linear")},
    **{
        name: partial(_norm, getattr(layers, name))
        for name in ("layer_norm", "rms_norm", "group_norm")
    },
    **{name: partial(_softmax, getattr(layers, name)) for name in ("softmax", "log_softmax")},
    "arctan": partial(_like_ours, elementwise.atan),
    "expit": partial(_like_ours, elementwise.sigmoid),
    **dict.fromkeys(["atan2", "arctan2"], _atan2),
    "interpolate": partial(_like_ours, images.interpolate),
    "sum": partial(_reduce, reductions.sum),
    "mean": partial(_reduce, reductions.mean),
    "logsumexp": partial(_reduce, layers.logsumexp),
    "var": _var,
    "silu": _silu,
    **dict.fromkeys(["matmul", "__matmul__"], partial(_matmul, None)),
    "mm": partial(_matmul, 2),
    "bmm": partial(_matmul, 3),
    "addmm": _addmm,
    "scaled_dot_product_attention": _attention,
}

OURS = {
    getattr(owner, name): function
    for name, function in _BY_NAME.items()
    for owner in (torch, Tensor, functional, torch.special, torch.linalg)
    if hasattr(owner, name)
}
"""For each of torch's functions, one that takes a backend and then the same arguments."""
