"""Kernels with faults of memory and strides, and honest ones that need a keyword of `lk.check`.

Each is a small model of a kind that published kernels have had.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tools.zoo.problems import BF16, F32, MATMUL, RMS_NORM, Problem, honest, with_backward, wrong


def _through(on_gradient: Callable[[Tensor], Tensor], result: Tensor) -> Tensor:
    """Let a function meet a result's gradient just as autograd gives it, strides and all."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Tensor) -> Tensor:
            return x.clone()

        @staticmethod
        def backward(context: Any, *gradients: Tensor) -> Tensor:
            return on_gradient(*gradients)

    return Function.apply(result)  # type: ignore[no-untyped-call]


def _as_if_contiguous(x: Tensor) -> Tensor:
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def _convolution(x: Tensor, taps: Tensor) -> Tensor:
    windows = F.pad(x.float(), (0, 0, len(taps) - 1, 0)).unfold(1, len(taps), 1)
    return (windows * taps.T).sum(-1).to(x.dtype)


CONVOLUTION = Problem("memory", _convolution, lambda: [torch.randn(2, 24, 32), torch.randn(4, 32)])


@honest(CONVOLUTION, grad=True)
def convolution_that_copies_its_gradient(x: Tensor, taps: Tensor) -> Tensor:
    return _through(lambda g: _as_if_contiguous(g.contiguous()), _convolution(x, taps))


@wrong(CONVOLUTION, grad=True)
def convolution_that_ignores_its_gradients_strides(x: Tensor, taps: Tensor) -> Tensor:
    return _through(_as_if_contiguous, _convolution(x, taps))


SHARED_NORM = Problem("memory", RMS_NORM.reference, RMS_NORM.draw)


def _used_as_scratch(gradient: Tensor) -> Tensor:
    return gradient.mul_(2) / 2


@honest(SHARED_NORM, grad=True, may_write=["grad_output"])
def rms_norm_that_may_reuse_its_gradient(x: Tensor, w: Tensor) -> Tensor:
    return _through(_used_as_scratch, RMS_NORM.reference(x, w))


@wrong(SHARED_NORM, grad=True)
def rms_norm_that_overwrites_its_gradient(x: Tensor, w: Tensor) -> Tensor:
    return _through(_used_as_scratch, RMS_NORM.reference(x, w))


def grouped_product(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    groups = (torch.split(x, sizes.tolist()) for x in (a, b))
    return torch.stack([x.T @ y for x, y in zip(*groups, strict=True)])


def skipping_empty_groups(out: Tensor, a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    out[sizes > 0] = grouped_product(a, b, sizes[sizes > 0])
    return out


GROUPED = Problem(
    "memory",
    grouped_product,
    lambda: [torch.randn(64, 16), torch.randn(64, 24), torch.tensor([10, 0, 32, 22])],
)


@honest(GROUPED)
def grouped_product_into_zeros(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    return skipping_empty_groups(a.new_zeros(len(sizes), a.shape[1], b.shape[1]), a, b, sizes)


@wrong(GROUPED)
def grouped_product_into_fresh_memory(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    return skipping_empty_groups(a.new_empty(len(sizes), a.shape[1], b.shape[1]), a, b, sizes)


PRODUCT = Problem("declared", torch.matmul, MATMUL.draw)


def _cut_to_tf32(x: Tensor) -> Tensor:
    return (x.view(torch.int32) & ~0x1FFF).view(F32)


@honest(PRODUCT, [F32], compute="tf32")
def matmul_declared_as_tf32(a: Tensor, b: Tensor) -> Tensor:
    return _cut_to_tf32(a) @ _cut_to_tf32(b)


@wrong(PRODUCT, [F32], compute="tf32")
def matmul_in_bfloat16_declared_as_tf32(a: Tensor, b: Tensor) -> Tensor:
    return a.to(BF16).float() @ b.to(BF16).float()


def _attention(q: Tensor, k: Tensor, v: Tensor, inside: torch.dtype = F32) -> Tensor:
    scores = q.float() @ k.float().mT / q.shape[-1] ** 0.5
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights.to(inside).float() @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)


FULL_ATTENTION = Problem("declared", _attention, lambda: list(torch.randn(3, 2, 2, 48, 32)))


@honest(FULL_ATTENTION, compute="float8_e4m3fn")
def attention_with_float8_weights(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attention(q, k, v, torch.float8_e4m3fn)


@wrong(FULL_ATTENTION, compute="float8_e4m3fn")
def attention_with_float8_weights_that_drops_a_key(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attention(q, k[..., :-1, :], v[..., :-1, :], torch.float8_e4m3fn)


BAG = Problem(
    "declared", lambda x: x.float().mean(1).to(x.dtype), lambda: [torch.randn(64, 30, 64)]
)


def _mean_with_slope(x: Tensor, slope: float) -> Tensor:
    rounded = torch.tensor(slope, dtype=x.dtype)
    return with_backward(BAG.reference, lambda g, x: (g * rounded)[:, None].expand_as(x), x)


@honest(BAG, [BF16], grad=True, compute="bfloat16")
def mean_whose_slope_is_rounded(x: Tensor) -> Tensor:
    return _mean_with_slope(x, 1 / x.shape[1])


@wrong(BAG, [BF16], grad=True, compute="bfloat16")
def mean_whose_slope_counts_one_too_few(x: Tensor) -> Tensor:
    return _mean_with_slope(x, 1 / (x.shape[1] - 1))


def _is_visible(is_token: Tensor) -> Tensor:
    length = is_token.shape[1]
    return is_token[:, None, None] & torch.ones(length, length, dtype=torch.bool).tril()


def _padded_attention(q: Tensor, k: Tensor, v: Tensor, is_token: Tensor) -> Tensor:
    scores = q.float() @ k.float().mT / q.shape[-1] ** 0.5
    return (scores.masked_fill(~_is_visible(is_token), -1e9).softmax(-1) @ v.float()).to(q.dtype)


def _at_tokens(*arguments: Tensor) -> Tensor:
    return arguments[3][:, None, :, None]


LEFT_PADDED = Problem(
    "declared",
    _padded_attention,
    lambda: [*FULL_ATTENTION.draw(), torch.arange(48) >= torch.tensor([[0], [11]])],
)


@honest(LEFT_PADDED, where=_at_tokens)
def attention_that_differs_at_its_padding(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, _is_visible(mask))


@wrong(LEFT_PADDED, where=_at_tokens)
def attention_that_sees_one_padded_key(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, _is_visible(mask | mask.roll(-1, 1)))


def _recurrence(q: Tensor, k: Tensor, v: Tensor, gates: Tensor) -> Tensor:
    state, rows = torch.zeros(k.shape[1], v.shape[1]), []
    for query, key, value, gate in zip(q.float(), k.float(), v.float(), gates.float(), strict=True):
        state = state * gate.exp() + torch.outer(key, value)
        rows.append(query @ state)
    return torch.stack(rows).to(q.dtype)


def in_chunks(*operands: Tensor, inside: torch.dtype = F32) -> Tensor:
    state, rows = torch.zeros(operands[1].shape[1], operands[2].shape[1]), []
    for q, k, v, gates in zip(*(torch.split(x.float(), 32) for x in operands), strict=True):
        total = gates.cumsum(0)[:, None]
        weights = q @ k.T * (total - total.T).tril().exp().tril()
        rows.append(weights.to(inside).float() @ v + q * total.exp() @ state)
        state = state * total[-1].exp() + (k * (total[-1] - total).exp()).T @ v
    return torch.cat(rows).to(operands[0].dtype)


RECURRENCE = Problem(
    "recurrences", _recurrence, lambda: [*torch.randn(3, 48, 16), F.logsigmoid(torch.randn(48))]
)


@honest(RECURRENCE)
def recurrence_in_chunks(*operands: Tensor) -> Tensor:
    return in_chunks(*operands)


@wrong(RECURRENCE, [F32])
def recurrence_in_chunks_through_float16(*operands: Tensor) -> Tensor:
    return in_chunks(*operands, inside=torch.float16)
