"""The numpy backend's backward passes, which run each op's own steps."""

from functools import partial

from lowp_backends.shared import Array, Shape
from lowp_backends.shared.gradients import register_backward
from lowp_kernels.plugin import Backend, compute_in_steps


def _activation(op: str, backend: Backend, x: Array, grad: Array) -> object:
    return compute_in_steps(op, backend, x, grad)


def _gelu(op: str, backend: Backend, x: Array, grad: Array, *, approximate: str) -> object:
    return compute_in_steps(op, backend, x, grad, approximate=approximate)


def _softmax(op: str, backend: Backend, x: Array, grad: Array, *, axis: int) -> object:
    return compute_in_steps(op, backend, x, grad, axis=axis)


def _norm(
    op: str, backend: Backend, *operands: Array | None, normalized_shape: Shape, eps: float
) -> object:
    return compute_in_steps(op, backend, *operands, normalized_shape=normalized_shape, eps=eps)


def _group_norm(
    op: str, backend: Backend, *operands: Array | None, num_groups: int, eps: float
) -> object:
    return compute_in_steps(op, backend, *operands, num_groups=num_groups, eps=eps)


def register(backend: Backend) -> None:
    # A kernel's signature tells which options it takes.
    for op, kernel in (
        ("gelu_backward", _gelu),
        ("silu_backward", _activation),
        ("softmax_backward", _softmax),
        ("log_softmax_backward", _softmax),
        ("layer_norm_backward", _norm),
        ("rms_norm_backward", _norm),
        ("group_norm_backward", _group_norm),
    ):
        register_backward(backend, op, partial(kernel, op, backend))
