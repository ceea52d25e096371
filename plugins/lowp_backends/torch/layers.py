"""The torch peer's softmax, norms, activations, matrix products and attention."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from lowp_backends.shared import LAYER_FORMATS, Shape
from lowp_backends.torch.reductions import or_new_axis
from lowp_kernels.plugin import BUILT_IN, Backend


def _logsumexp(x: Tensor, *, axis: Shape) -> Tensor:
    return torch.logsumexp(*or_new_axis(x, axis))


def _var(x: Tensor, *, axis: Shape, correction: float) -> Tensor:
    return torch.var(*or_new_axis(x, axis), correction=correction)


def _in_one_format(
    weight: Tensor | None, bias: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Bring a weight and a bias to one format, as torch requires."""
    if weight is None or bias is None or weight.dtype == bias.dtype:
        return weight, bias
    return weight.float(), bias.float()


def _layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, normalized_shape: Shape, eps: float
) -> Tensor:
    return functional.layer_norm(x, normalized_shape, *_in_one_format(weight, bias), eps)


def _rms_norm(x: Tensor, weight: Tensor | None, *, normalized_shape: Shape, eps: float) -> Tensor:
    return functional.rms_norm(x, list(normalized_shape), weight, eps)


def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, num_groups: int, eps: float
) -> Tensor:
    return functional.group_norm(x, num_groups, *_in_one_format(weight, bias), eps)


def _matmul(a: Tensor, b: Tensor, *, dtype: torch.dtype) -> Tensor:
    if dtype == a.dtype and a.itemsize > 1:
        return a @ b
    return (a.float() @ b.float()).to(dtype)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.dtype == x.dtype and (bias is None or bias.dtype == x.dtype):
        return functional.linear(x, weight, bias)
    wide = None if bias is None else bias.float()
    return functional.linear(x.float(), weight.float(), wide).to(x.dtype)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, is_causal: bool, scale: float
) -> Tensor:
    if is_causal and mask is not None:
        raise NotImplementedError("torch takes a mask or is_causal, but not both")
    return functional.scaled_dot_product_attention(
        query, key, value, mask, 0, is_causal, scale=scale
    )


_KERNELS: dict[str, Callable[..., Tensor]] = {
    "softmax": lambda x, *, axis: torch.softmax(x, axis),
    "log_softmax": lambda x, *, axis: torch.log_softmax(x, axis),
    "logsumexp": _logsumexp,
    "var": _var,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "gelu": lambda x, *, approximate: functional.gelu(x, approximate=approximate),
    "silu": lambda x: functional.silu(x),
    "matmul": _matmul,
    "linear": _linear,
    "attention": _attention,
}


def register(backend: Backend) -> None:
    for name, kernel in _KERNELS.items():
        backend.kernel(BUILT_IN[name], dtypes=LAYER_FORMATS)(kernel)
    backend.kernel(BUILT_IN["matmul"], dtypes=["float8_e4m3fn", "float8_e5m2"])(_matmul)
