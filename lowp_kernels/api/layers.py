"""The public layers. Each result is the real-number value of the whole formula, rounded once."""

from typing import Any

from numpy.typing import ArrayLike

from lowp_kernels.api.calls import apply
from lowp_kernels.numbers.formats import FormatLike
from lowp_kernels.numbers.quantized import Quantized
from lowp_kernels.ops.op import Axes, Sizes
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


def _hashable(sizes: Sizes) -> Sizes:
    """Convert a list of sizes to a tuple, as prepared calls are cached by their options' values."""
    return tuple(sizes) if type(sizes) is list else sizes


def softmax(
    x: ArrayLike, axis: int = -1, *, backend: BackendChoice = None, accuracy: str | None = None
) -> Any:
    """Compute exp(x), divided by its sum along an axis.

    Args:
        x: An array or a tensor.
        axis: The axis along which the results add up to 1.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of the same kind, shape and format as `x`.

    Example:
        >>> lk.softmax(np.float32([1000, 1000]))
        array([0.5, 0.5], dtype=float32)
    """
    return apply("softmax", [x], backend, accuracy, axis)


def log_softmax(
    x: ArrayLike, axis: int = -1, *, backend: BackendChoice = None, accuracy: str | None = None
) -> Any:
    """Compute the logarithm of `softmax`, with no rounding in between.

    Args:
        x: An array or a tensor.
        axis: The axis along which the softmax is taken.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of the same kind, shape and format as `x`.

    Example:
        >>> lk.log_softmax(np.float32([0, -200]))[1].item()
        -200.0
    """
    return apply("log_softmax", [x], backend, accuracy, axis)


def logsumexp(
    x: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute the logarithm of the sum of exp(x), with no overflow in between.

    Args:
        x: An array or a tensor.
        axis: The axis or axes to reduce. None stands for all.
        keepdims: Whether the reduced axes stay, with length 1.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        The reduced array, of the same kind and format as `x`.

    Example:
        >>> lk.logsumexp(np.float16([1000, 1000])).item()
        1000.5
    """
    return apply("logsumexp", [x], backend, accuracy, axis, keepdims)


def var(
    x: ArrayLike,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute the sum of squares about the mean, divided by the count less `correction`.

    Args:
        x: An array or a tensor.
        axis: The axis or axes to reduce. None stands for all.
        correction: 0 for the variance of a population, as in NumPy, and 1 for torch's default.
        keepdims: Whether the reduced axes stay, with length 1.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        The reduced array, of the same kind and format as `x`.

    Example:
        >>> lk.var(np.float16([2001, 2002, 2003]), correction=1).item()
        1.0
    """
    return apply("var", [x], backend, accuracy, axis, correction, keepdims)


def layer_norm(
    x: ArrayLike,
    normalized_shape: Sizes,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute (x - mean) / sqrt(variance + eps) * weight + bias, over the last axes.

    Args:
        x: An array or a tensor.
        normalized_shape: The last sizes of `x`. The statistics are taken over those axes.
        weight: Factors of that shape, in the format of `x` or in float32.
        bias: Terms of that shape, in either of those formats.
        eps: What is added to the variance.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of the same kind, shape and format as `x`.

    Example:
        >>> lk.layer_norm(np.float16([1, 3]), 2)
        array([-1.,  1.], dtype=float16)
    """
    return apply(
        "layer_norm", [x, weight, bias], backend, accuracy, _hashable(normalized_shape), eps
    )


def rms_norm(
    x: ArrayLike,
    normalized_shape: Sizes,
    weight: ArrayLike | None = None,
    eps: float | None = None,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute x / sqrt(mean(x^2) + eps) * weight, over the last axes.

    Args:
        x: An array or a tensor.
        normalized_shape: The last sizes of `x`. The statistics are taken over those axes.
        weight: Factors of that shape, in the format of `x` or in float32.
        eps: What is added to the mean square. As in torch, None stands for 2^-23.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of the same kind, shape and format as `x`.

    Example:
        >>> lk.rms_norm(np.float16([300, -300]), 2)
        array([ 1., -1.], dtype=float16)
    """
    return apply("rms_norm", [x, weight], backend, accuracy, _hashable(normalized_shape), eps)


def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute a layer norm of each group of an image's channels.

    Args:
        x: An array or a tensor of shape (N, C, ...).
        num_groups: The number of groups, which must divide C.
        weight: A factor for each channel, in the format of `x` or in float32.
        bias: A term for each channel, in either of those formats.
        eps: What is added to the variance.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of the same kind, shape and format as `x`.

    Example:
        >>> lk.group_norm(np.float16([[1, 3, 50, 10]]), 2)
        array([[-1.,  1.,  1., -1.]], dtype=float16)
    """
    return apply("group_norm", [x, weight, bias], backend, accuracy, num_groups, eps)


def gelu(
    x: ArrayLike,
    approximate: str = "none",
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute x times the normal distribution function of x.

    Args:
        x: An array or a tensor.
        approximate: "none", or "tanh" for the usual formula in place of that function.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of the same kind, shape and format as `x`.

    Example:
        >>> lk.gelu(np.float16([0, 1]))
        array([0.    , 0.8413], dtype=float16)
    """
    return apply("gelu", [x], backend, accuracy, approximate)


def silu(x: ArrayLike, *, backend: BackendChoice = None, accuracy: str | None = None) -> Any:
    """Compute x / (1 + exp(-x)).

    Args:
        x: An array or a tensor.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of the same kind, shape and format as `x`.

    Example:
        >>> lk.silu(np.float16([0, 1]))
        array([0.   , 0.731], dtype=float16)
    """
    return apply("silu", [x], backend, accuracy)


def matmul(
    a: ArrayLike | Quantized,
    b: ArrayLike | Quantized,
    *,
    dtype: "FormatLike | None" = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute a @ b. A `Quantized` operand counts with its exact values.

    Args:
        a: A vector, a matrix or a stack of matrices.
        b: The same, in the format of `a`. The axes of the two stacks broadcast.
        dtype: The format of the result. None stands for that of `a`.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        The product: a tensor if either operand is one, and otherwise an array.

    Example:
        >>> lk.matmul(np.float32([2**30, 1, -2**30]), np.float32([1, 1, 1])).item()
        1.0
    """
    return apply("matmul", [a, b], backend, accuracy, dtype)


def linear(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute x @ weight.T + bias.

    Args:
        x: An array or a tensor of shape (..., inputs).
        weight: A matrix of shape (outputs, inputs), in the format of `x` or in float32.
        bias: A term for each output, in either of those formats.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of shape (..., outputs), of the same kind and format as `x`.

    Example:
        >>> lk.linear(np.float32([1, 2]), np.float32([[3, 4]]), np.float32([0.5]))
        array([11.5], dtype=float32)
    """
    return apply("linear", [x, weight, bias], backend, accuracy)


def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    backend: BackendChoice = None,
    accuracy: str | None = None,
) -> Any:
    """Compute softmax(query @ key.T * scale + mask) @ value.

    Args:
        query: An array or a tensor of shape (..., queries, size). The first axes broadcast.
        key: One of shape (..., keys, size).
        value: One of shape (..., keys, width).
        mask: What is added to the scores, or Booleans that are True where a key takes part.
        is_causal: Whether query i sees only the keys up to i.
        scale: The factor of the scores. None stands for 1 / sqrt(size), in float64.
        backend: The backend to run on. None tries the default ones.
        accuracy: "exact", or "fast" to allow an error within the kernel's declared bound.

    Returns:
        An array of shape (..., queries, width). A query with no key gives zeros.

    Example:
        >>> same = np.float32([[1], [1]])
        >>> lk.attention(same, same, np.float32([[2], [4]]), is_causal=True).tolist()
        [[2.0], [3.0]]
    """
    return apply("attention", [query, key, value, mask], backend, accuracy, is_causal, scale)
