"""The kernels that the rule of `lk.check` was developed on."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from tools.zoo.problems import (
    ATTENTION,
    CROSS_ENTROPY,
    F16,
    F32,
    HALVES,
    LAYER_NORM,
    MATMUL,
    MSE,
    RMS_NORM,
    SOFTMAX,
    UNFUSED_ATTENTION,
    honest,
    with_backward,
    wrong,
)


def _mean(x: Tensor) -> Tensor:
    return x.mean(-1, keepdim=True)


def _running_sum(x: Tensor) -> Tensor:
    """Add term after term, in x's format."""
    return sum(torch.split(x, 1, -1), torch.zeros_like(x[..., :1]))


def _truncated(x: Tensor, dtype: torch.dtype) -> Tensor:
    near = x.to(dtype)
    return torch.where(near.abs() > x.abs(), near.nextafter(torch.zeros_like(near)), near)


def _layer_norm(x: Tensor, w: Tensor, b: Tensor, variance: Callable[[Tensor], Tensor]) -> Tensor:
    wide = x.float()
    return ((wide - _mean(wide)) * torch.rsqrt(variance(wide) + 1e-5) * w + b).to(x.dtype)


def _layer_norm_backward(g: Tensor, x: Tensor, w: Tensor, centre: float) -> tuple[Tensor, ...]:
    scale = torch.rsqrt(x.var(-1, correction=0, keepdim=True) + 1e-5)
    unit, gw = (x - _mean(x)) * scale, g * w
    return scale * (gw - centre * _mean(gw) - unit * _mean(gw * unit)), (g * unit).sum(0), g.sum(0)


def _flash(q: Tensor, k: Tensor, v: Tensor, scale: float = 0.125, diagonal: int = 0) -> Tensor:
    """Attend by online softmax over blocks of keys, rounding the weights before their product."""
    hidden = ~torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(diagonal)
    scores = (q.float() @ k.float().mT * scale).masked_fill(hidden, -torch.inf)
    top, total, out = scores[..., :1].detach(), torch.zeros(()), torch.zeros(())
    for block, values in zip(torch.split(scores, 32, -1), torch.split(v, 32, -2), strict=True):
        new_top = torch.maximum(top, block.detach().amax(-1, keepdim=True))
        weights, decay, top = (block - new_top).exp(), (top - new_top).exp(), new_top
        total = total * decay + weights.sum(-1, keepdim=True)
        out = out * decay + weights.to(v.dtype).float() @ values.float()
    return (out / total).to(q.dtype)


def _products(a: Tensor, b: Tensor, block: int) -> list[Tensor]:
    return list(map(torch.matmul, torch.split(a.float(), block, 1), torch.split(b.float(), block)))


@honest(LAYER_NORM)
def layer_norm_in_one_pass(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return _layer_norm(x, w, b, lambda x: _mean(x * x) - _mean(x) ** 2)


@honest(LAYER_NORM)
def layer_norm_with_a_running_sum(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return _layer_norm(x, w, b, lambda x: _running_sum((x - _mean(x)) ** 2) / x.shape[-1])


@honest(LAYER_NORM, HALVES)
def layer_norm_rounded_before_its_weight(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.layer_norm(x, w.shape) * w + b


@honest(LAYER_NORM, grad=True)
def layer_norm_backward_by_formula(*operands: Tensor) -> Tensor:
    return with_backward(
        LAYER_NORM.reference, lambda g, x, w, b: _layer_norm_backward(g, x, w, 1), *operands
    )


@honest(RMS_NORM, grad=True)
def rms_norm_fused(x: Tensor, w: Tensor) -> Tensor:
    wide = x.float()
    return (wide * w / (_mean(wide**2) + 1e-6).sqrt()).to(x.dtype)


@honest(RMS_NORM, HALVES)
def rms_norm_with_a_rounded_factor(x: Tensor, w: Tensor) -> Tensor:
    return x * torch.rsqrt(_mean(x.float() ** 2) + 1e-6).to(x.dtype) * w


@honest(SOFTMAX)
def softmax_in_base_two(x: Tensor) -> Tensor:
    powers = torch.exp2((x.float() - x.amax(-1, keepdim=True)) * 1.4426950408889634)
    return (powers * (1 / _running_sum(powers))).to(x.dtype)


@honest(SOFTMAX, grad=True)
def softmax_through_logsumexp(x: Tensor) -> Tensor:
    wide = x.float()
    return (wide - wide.logsumexp(-1, keepdim=True)).exp().to(x.dtype)


@honest(ATTENTION, grad=True)
def attention_online(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _flash(q, k, v)


@honest(ATTENTION, grad=True)
def attention_unfused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    hidden = ~torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    return (q @ k.mT / 8).masked_fill(hidden, -torch.inf).softmax(-1) @ v


def _flash_backward(g: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor) -> tuple[Tensor, ...]:
    """Take each row's correction from the rounded result, as FlashAttention does."""
    hidden = ~torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    p = (q @ k.mT / 8).masked_fill(hidden, -torch.inf).softmax(-1)
    scores = (p * (g @ v.mT - (g * out).sum(-1, keepdim=True))).to(out.dtype).float() / 8
    return scores @ k, scores.mT @ q, p.to(out.dtype).float().mT @ g


@honest(UNFUSED_ATTENTION, grad=True)
def attention_backward_from_its_result(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    backward = partial(_flash_backward, out=_flash(q, k, v).detach())
    return with_backward(_flash, backward, q, k, v)


@honest(MATMUL)
def matmul_term_by_term(a: Tensor, b: Tensor) -> Tensor:
    return sum(_products(a, b, 1), torch.zeros(())).to(a.dtype)


@honest(MATMUL, grad=True)
def matmul_split_and_reversed(a: Tensor, b: Tensor) -> Tensor:
    return sum(_products(a, b, 64)[::-1], torch.zeros(())).to(a.dtype)


@honest(CROSS_ENTROPY, grad=True)
def cross_entropy_fused(x: Tensor, labels: Tensor) -> Tensor:
    wide = x.float()
    return (wide.logsumexp(-1) - wide.gather(1, labels[:, None])[:, 0]).to(x.dtype)


@honest(MSE, grad=True)
def mse_row_by_row(x: Tensor, y: Tensor) -> Tensor:
    return (_running_sum(((x.float() - y) ** 2).sum(-1))[0] / x.numel()).to(x.dtype)


@wrong(LAYER_NORM, (F16, F32))
def layer_norm_with_the_sample_variance(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return _layer_norm(x, w, b, lambda x: x.var(-1, keepdim=True))


@wrong(LAYER_NORM)
def layer_norm_whose_variance_drops_the_last_block(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return _layer_norm(
        x, w, b, lambda x: ((x - _mean(x))[:, :512] ** 2).sum(-1, keepdim=True) / x.shape[-1]
    )


@wrong(LAYER_NORM, grad=True)
def layer_norm_backward_without_the_mean(*operands: Tensor) -> Tensor:
    return with_backward(
        LAYER_NORM.reference, lambda g, x, w, b: _layer_norm_backward(g, x, w, 0), *operands
    )


@wrong(RMS_NORM, HALVES)
def rms_norm_with_a_narrow_sum(x: Tensor, w: Tensor) -> Tensor:
    return (x.float() * w * torch.rsqrt(_running_sum(x * x).float() / len(w) + 1e-6)).to(x.dtype)


@wrong(RMS_NORM, HALVES)
def rms_norm_that_truncates(x: Tensor, w: Tensor) -> Tensor:
    return _truncated(RMS_NORM.reference(x.float(), w.float()), x.dtype)


@wrong(RMS_NORM, [F32])
def rms_norm_with_another_epsilon(x: Tensor, w: Tensor) -> Tensor:
    return x * torch.rsqrt(_mean(x * x) + 1e-5) * w


@wrong(SOFTMAX)
def softmax_that_counts_its_padding(x: Tensor) -> Tensor:
    return F.pad(x, (0, -x.shape[-1] % 128)).softmax(-1)[:, : x.shape[-1]]


@wrong(SOFTMAX, [F16, F32])
def softmax_with_a_quadratic_exp(x: Tensor) -> Tensor:
    t = (x.float() - x.amax(-1, keepdim=True)) * 1.442695
    part = t - t.floor()
    powers = torch.exp2(t.floor()) * (1 + part * (0.6 + 0.4 * part))
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


@wrong(SOFTMAX, [F32])
def softmax_through_float16(x: Tensor) -> Tensor:
    return x.float().softmax(-1).half().to(x.dtype)


@wrong(ATTENTION)
def attention_whose_scale_is_2_percent_off(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _flash(q, k, v, scale=0.1275)


@wrong(ATTENTION)
def attention_whose_last_block_sees_ahead(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.cat([_flash(q, k, v)[..., :128, :], _flash(q, k, v, diagonal=1)[..., 128:, :]], -2)


@wrong(MATMUL, HALVES)
def matmul_with_a_narrow_accumulator(a: Tensor, b: Tensor) -> Tensor:
    return sum((x.to(a.dtype) for x in _products(a, b, 8)), a.new_zeros(()))


@wrong(MATMUL, [F32])
def matmul_in_tf32(a: Tensor, b: Tensor) -> Tensor:
    a, b = (((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(F32) for x in (a, b))
    return a @ b


@wrong(MATMUL)
def matmul_whose_last_column_lacks_a_term(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([a @ b[:, :-1], a[:, :-1] @ b[:-1, -1:]], 1)


@wrong(CROSS_ENTROPY)
def cross_entropy_that_drops_the_last_classes(x: Tensor, labels: Tensor) -> Tensor:
    wide = x.float()
    return (wide[:, :288].logsumexp(-1) - wide.gather(1, labels[:, None])[:, 0]).to(x.dtype)


@wrong(MSE, grad=True)
def mse_backward_over_a_padded_count(x: Tensor, y: Tensor) -> Tensor:
    def backward(g: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        gradient = 2 * g * (x - y) / (len(x) * 304)
        return gradient, -gradient

    return with_backward(F.mse_loss, backward, x, y)
