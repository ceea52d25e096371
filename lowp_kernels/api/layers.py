"""The public layers. Each result is the real-number value of the whole formula, rounded once."""

from collections.abc import Sequence
from typing import Any

from lowp_kernels.api.calls import apply
from lowp_kernels.plugin._dispatch import BackendChoice

__all__ = [
    "attention",
    "gelu",
    "group_norm",
    "layer_norm",
    "linear",
    "log_softmax",
    "logsumexp",
    "matmul",
    "rms_norm",
    "silu",
    "softmax",
    "var",
]

_Sizes = int | Sequence[int]


def _hashable(sizes: Any) -> Any:
    """So that the call's plan is kept."""
    return tuple(sizes) if type(sizes) is list else sizes


def softmax(
    x: Any, axis: int = -1, *, backend: BackendChoice = None, accuracy: str | None = None
) -> Any:
    """exp(x), divided by its sum along `axis`."""
    return apply("softmax", [x], backend, accuracy, axis)


def log_softmax(
    x: Any, axis: int = -1, *, backend: BackendChoice = None, accuracy: str | None = None
) -> Any:
    """The logarithm of `softmax`."""
    return apply("log_softmax", [x], backend, accuracy, axis)


def logsumexp(
    x: Any,
    axis: _Sizes | None = None,
    *,
    keepdims: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The logarithm of the sum of exp(x) over `axis`."""
    return apply("logsumexp", [x], backend, accuracy, axis, keepdims)


def var(
    x: Any,
    axis: _Sizes | None = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """The sum of squares about the mean over `axis`, divided by their count less `correction`."""
    return apply("var", [x], backend, accuracy, axis, correction, keepdims)


def layer_norm(
    x: Any,
    normalized_shape: _Sizes,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axes."""
    return apply(
        "layer_norm", [x, weight, bias], backend, accuracy, _hashable(normalized_shape), eps
    )


def rms_norm(
    x: Any,
    normalized_shape: _Sizes,
    weight: Any = None,
    eps: float | None = None,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """x / sqrt(mean(x^2) + eps) * weight, over the last axes. As in torch, None is 2^-23."""
    return apply("rms_norm", [x, weight], backend, accuracy, _hashable(normalized_shape), eps)


def group_norm(
    x: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """A layer norm of each group of an image's channels, with a weight and bias per channel."""
    return apply("group_norm", [x, weight, bias], backend, accuracy, num_groups, eps)


def gelu(
    x: Any, approximate: str = "none", *, backend: BackendChoice = None, accuracy: str | None = None
) -> Any:
    """x times the normal distribution function, or with "tanh" the usual formula in its place."""
    return apply("gelu", [x], backend, accuracy, approximate)


def silu(x: Any, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """x / (1 + exp(-x))."""
    return apply("silu", [x], backend, accuracy)


def matmul(
    a: Any, b: Any, *, dtype: Any = None, backend: BackendChoice = None, accuracy: str | None = None
) -> Any:
    """a @ b, in the format `dtype` or that of `a`. Batch axes broadcast.

    Either may be `Quantized`, and then counts with its exact values.
    """
    return apply("matmul", [a, b], backend, accuracy, dtype)


def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """x @ weight.T + bias."""
    return apply("linear", [x, weight, bias], backend, accuracy)


def attention(
    query: Any,
    key: Any,
    value: Any,
    *,
    mask: Any = None,
    is_causal: bool = False,
    scale: float | None = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """softmax(query @ key.T * scale + mask) @ value. A bool mask is True where a key takes part.

    By default `scale` is 1 / sqrt(query.shape[-1]), in float64. A query with no key gives zeros.
    """
    return apply("attention", [query, key, value, mask], backend, accuracy, is_causal, scale)
