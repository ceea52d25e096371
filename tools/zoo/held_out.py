"""The kernels that were written without knowledge of the rule of `lk.check`.

An honest kernel computes the reference's formula, sums in float32, and rounds to the storage
format no more often than well-known kernels or unfused eager code do.

A wrong kernel is listed in a format only if its fault can be seen there, for each of the seeds
0 to 4, against the formula in float64 on the same rounded inputs. On some result or gradient, over
all of it or over the part that the fault touches (whole rows, columns or blocks, of at least 32
elements), its RMS error is at least 4 times the larger of the eager reference's and that of the
same kernel without the fault, or else its mean signed error is at least 0.4 ULP throughout.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from tools.zoo.held_out_problems import (
    ADD_RMS_NORM,
    BATCHED_MATMUL,
    BINARY_CROSS_ENTROPY,
    GROUP_NORM,
    GROUPED_ATTENTION,
    GROUPS,
    IGNORED,
    KL_DIVERGENCE,
    LINEAR_GELU,
    LOG_SOFTMAX,
    MASKED_SOFTMAX,
    SMOOTHED_CROSS_ENTROPY,
    SMOOTHING,
    TALL_RMS_NORM,
    WINDOW,
    WINDOW_ATTENTION,
    band,
    padding,
)
from tools.zoo.problems import BF16, F16, F32, HALVES, SOFTMAX, honest, with_backward, wrong

_LOG2_E = math.log2(math.e)


def _sum(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True)


def _grouped(x: Tensor) -> Tensor:
    return x.reshape(len(x), GROUPS, -1)


def _merged_group_norm(x: Tensor, w: Tensor, b: Tensor, between: bool = True) -> Tensor:
    """Merge the moments of blocks by Chan's formula, then do one multiply-add for each element."""
    count, mean, squares = 0, torch.zeros(()), torch.zeros(())
    for block in torch.split(_grouped(x.float()), 128, -1):
        size = block.shape[-1]
        centre, share = _sum(block) / size, size / (count + size)
        squares = squares + _sum((block - centre) ** 2)
        if between:
            squares = squares + (centre - mean) ** 2 * (count * share)
        count, mean = count + size, mean + (centre - mean) * share
    scale = torch.rsqrt(squares / count + 1e-5).repeat_interleave(len(w) // GROUPS, 1) * w[:, None]
    shift = b[:, None] - mean.repeat_interleave(len(w) // GROUPS, 1) * scale
    return (x * scale + shift).to(x.dtype)


def _group_norm_backward(
    g: Tensor, x: Tensor, w: Tensor, b: Tensor, multiple: int = 1
) -> tuple[Tensor, ...]:
    variance, mean = torch.var_mean(_grouped(x), -1, correction=0, keepdim=True)
    scale = torch.rsqrt(variance + 1e-5)
    unit, gw = (_grouped(x) - mean) * scale, _grouped(g * w[:, None])
    count = math.ceil(unit.shape[-1] / multiple) * multiple
    dx = scale * (gw - (_sum(gw) + unit * _sum(gw * unit)) / count)
    return dx.view_as(x), (g * unit.view_as(x)).sum((0, 2)), g.sum((0, 2))


def _rms_norm_backward(
    g: Tensor, x: Tensor, w: Tensor, buffer: torch.dtype = F32
) -> tuple[Tensor, Tensor]:
    """Add each row's share of the weight's gradient to one buffer."""
    scale = torch.rsqrt(_sum(x * x) / len(w) + 1e-6)
    unit, gw = x * scale, g * w
    dw = sum((g * unit).to(buffer), torch.zeros(len(w), dtype=buffer))
    return scale * (gw - unit * _sum(gw * unit) / len(w)), dw


def _online_statistics(x: Tensor, block: int, rescale_tail: bool = True) -> tuple[Tensor, Tensor]:
    top, total = torch.tensor(-torch.inf), torch.zeros(())
    for part in torch.split(x.float(), block, -1):
        new_top = torch.maximum(top, part.amax(-1, keepdim=True))
        if rescale_tail or part.shape[-1] == block:
            total = total * (top - new_top).exp()
        top, total = new_top, total + _sum((part - new_top).exp())
    return top, total


def _online_log_softmax(x: Tensor) -> Tensor:
    top, total = _online_statistics(x, 64)
    return (x - top - total.log()).to(x.dtype)


def _log_softmax_from_result(x: Tensor, columns: int) -> Tensor:
    p = _online_log_softmax(x.detach()).float().exp()
    return with_backward(_online_log_softmax, lambda g, x: g - p * _sum(g[:, :columns]), x)


def _polynomial_softmax(x: Tensor, hidden: Tensor) -> Tensor:
    """Exponentiate by Cody and Waite's reduction, and a series that is exact to float32."""
    wide = x.float().masked_fill(hidden, -torch.inf)
    t = (wide - wide.amax(-1, keepdim=True)).clamp(min=-87)
    whole = (t * _LOG2_E).round()
    rest, series = t - whole * 0.693359375 + whole * 2.12194440e-4, torch.zeros(())
    for power in range(7, -1, -1):
        series = series * rest + 1 / math.factorial(power)
    powers = (series * whole.exp2()).masked_fill(hidden, 0)
    return (powers * _sum(powers).reciprocal()).to(x.dtype)


def _banded_attention(q: Tensor, k: Tensor, v: Tensor, seen: Tensor) -> Tensor:
    """Fold the scale into the queries and round them again, as Triton's tutorial does."""
    scaled = (q.float() * (_LOG2_E / q.shape[-1] ** 0.5)).to(q.dtype)
    scores = (scaled.float() @ k.float().mT).masked_fill(~seen, -torch.inf)
    weights = (scores - scores.amax(-1, keepdim=True)).exp2()
    return (weights.to(v.dtype).float() @ v.float() / _sum(weights)).to(q.dtype)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    return x.float().repeat_interleave(q.shape[1] // x.shape[1], 1)


def _split_attention(q: Tensor, k: Tensor, v: Tensor, statistics: torch.dtype = F32) -> Tensor:
    """Merge a result and a log-sum-exp from each split of the keys, as Flash-Decoding does."""
    scores = q.float() @ _for_each_head(k, q).mT * q.shape[-1] ** -0.5
    values = torch.split(_for_each_head(v, q), 64, -2)
    results, logs = [], []
    for part, value in zip(torch.split(scores, 64, -1), values, strict=True):
        top = part.amax(-1, keepdim=True)
        weights = (part - top).exp()
        results.append(weights.to(v.dtype).float() @ value / _sum(weights))
        logs.append((top + _sum(weights).log()).to(statistics).float())
    return (torch.stack(results) * torch.stack(logs).softmax(0)).sum(0).to(q.dtype)


def _recomputed_attention(q: Tensor, k: Tensor, v: Tensor, delta_keys: int) -> Tensor:
    """Store each query head's dK and dV before summing a group, as FlashAttention-2 does."""
    dtype, scale = q.dtype, q.shape[-1] ** -0.5

    def backward(g: Tensor, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        keys = _for_each_head(k, q)
        scores, dp = q @ keys.mT * scale, g @ _for_each_head(v, q).mT
        p = (scores - scores.logsumexp(-1, keepdim=True)).exp()
        ds = (p * (dp - _sum((p * dp)[..., :delta_keys]))).to(dtype).float()
        heads = ds.mT @ q * scale, p.to(dtype).float().mT @ g
        dk, dv = (x.to(dtype).float().unflatten(1, (k.shape[1], -1)).sum(2) for x in heads)
        return ds @ keys * scale, dk, dv

    return with_backward(_split_attention, backward, q, k, v)


def _normal_cdf(z: Tensor) -> Tensor:
    return 0.5 + 0.5 * torch.erf(z * 0.5**0.5)


def _gelu_slope(z: Tensor) -> Tensor:
    return _normal_cdf(z) + z * (-0.5 * z * z).exp() / math.tau**0.5


def _fused_linear_gelu(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    z = b.float()
    for left, right in zip(torch.split(x, 32, 1), torch.split(w, 32, 1), strict=True):
        z = z + left.float() @ right.float().T
    return (z * _normal_cdf(z)).to(x.dtype)


def _linear_gelu_with(slope: Callable[[Tensor], Tensor], *operands: Tensor) -> Tensor:
    """Pass the activation's input and its gradient between kernels in the storage format."""
    dtype = operands[0].dtype

    def backward(g: Tensor, x: Tensor, w: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        dz = (g * slope(F.linear(x, w, b).to(dtype).float())).to(dtype).float()
        return dz @ w, dz.T @ x, dz.sum(0)

    return with_backward(_fused_linear_gelu, backward, *operands)


def _smoothed_loss(x: Tensor, labels: Tensor, others_only: bool = False) -> Tensor:
    top, total = _online_statistics(x, 128)
    wide, classes = x.float(), x.shape[-1]
    labelled = wide.gather(1, labels.clamp(min=0)[:, None])
    spread = (_sum(wide) - labelled) / (classes - 1) if others_only else _sum(wide) / classes
    loss = top + total.log() - (1 - SMOOTHING) * labelled - SMOOTHING * spread
    return loss[:, 0].masked_fill(labels == IGNORED, 0).to(x.dtype)


def _smoothed_loss_in_place(x: Tensor, labels: Tensor, spread: float) -> Tensor:
    """Store the gradient over the logits and scale it later, as Liger's kernel does."""
    dtype = x.dtype

    def backward(g: Tensor, x: Tensor, labels: Tensor) -> tuple[Tensor, None]:
        labelled = torch.arange(x.shape[-1]) == labels[:, None]
        stored = (x.softmax(-1) - spread - (1 - SMOOTHING) * labelled).to(dtype)
        return stored * g.masked_fill(labels == IGNORED, 0)[:, None], None

    return with_backward(_smoothed_loss, backward, x, labels)


@honest(GROUP_NORM)
def group_norm_by_merged_moments(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return _merged_group_norm(x, w, b)


@honest(GROUP_NORM, grad=True)
def group_norm_backward_by_formula(*operands: Tensor) -> Tensor:
    return with_backward(_merged_group_norm, _group_norm_backward, *operands)


@honest(ADD_RMS_NORM, grad=True)
def add_rms_norm_of_the_unrounded_sum(x: Tensor, r: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    total = x.float() + r
    scale = torch.rsqrt(_sum(total * total) * (1 / len(w)) + 1e-6)
    return (total * (scale * w)).to(x.dtype), total.to(x.dtype)


@honest(TALL_RMS_NORM, grad=True)
def rms_norm_backward_with_atomic_adds(x: Tensor, w: Tensor) -> Tensor:
    return with_backward(TALL_RMS_NORM.reference, _rms_norm_backward, x, w)


@honest(SOFTMAX)
def softmax_with_an_online_normalizer(x: Tensor) -> Tensor:
    top, total = _online_statistics(x, 16)
    return ((x - top).exp() / total).to(x.dtype)


@honest(LOG_SOFTMAX, grad=True)
def log_softmax_backward_from_its_result(x: Tensor) -> Tensor:
    return _log_softmax_from_result(x, x.shape[-1])


@honest(MASKED_SOFTMAX)
def masked_softmax_with_a_polynomial_exp(x: Tensor, lengths: Tensor) -> Tensor:
    return _polynomial_softmax(x, padding(x, lengths))


@honest(WINDOW_ATTENTION)
def window_attention_with_prescaled_queries(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _banded_attention(q, k, v, band(q.shape[-2], WINDOW))


@honest(GROUPED_ATTENTION)
def grouped_attention_over_split_keys(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _split_attention(q, k, v)


@honest(GROUPED_ATTENTION, grad=True)
def grouped_attention_backward_head_by_head(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _recomputed_attention(q, k, v, k.shape[-2])


@honest(LINEAR_GELU, grad=True)
def linear_gelu_with_a_fused_epilogue(*operands: Tensor) -> Tensor:
    return _linear_gelu_with(_gelu_slope, *operands)


@honest(LINEAR_GELU)
def linear_gelu_in_three_kernels(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.gelu((x.float() @ w.float().T).to(x.dtype) + b)


@honest(BATCHED_MATMUL)
def batched_matmul_in_interleaved_lanes(a: Tensor, b: Tensor) -> Tensor:
    lanes = [a[..., i::4].float() @ b[:, i::4].float() for i in range(4)]
    return ((lanes[0] + lanes[2]) + (lanes[1] + lanes[3])).to(a.dtype)


@honest(SMOOTHED_CROSS_ENTROPY, grad=True)
def smoothed_cross_entropy_with_a_stored_gradient(x: Tensor, labels: Tensor) -> Tensor:
    return _smoothed_loss_in_place(x, labels, SMOOTHING / x.shape[-1])


@honest(KL_DIVERGENCE, grad=True)
def kl_divergence_from_raw_logits(student: Tensor, teacher: Tensor) -> Tensor:
    s, t = student.float(), teacher.float()
    return ((t.softmax(-1) * (t - s)).sum(-1) + s.logsumexp(-1) - t.logsumexp(-1)).to(student.dtype)


@honest(BINARY_CROSS_ENTROPY, grad=True)
def binary_cross_entropy_through_log1p(x: Tensor, y: Tensor) -> Tensor:
    def forward(x: Tensor, y: Tensor) -> Tensor:
        wide = x.float()
        return (wide.relu() - wide * y + (-wide.abs()).exp().log1p()).to(x.dtype)

    return with_backward(forward, lambda g, x, y: (g * (x.sigmoid() - y), -g * x), x, y)


@wrong(GROUP_NORM, [F16, F32])
def group_norm_whose_merge_ignores_the_means(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return _merged_group_norm(x, w, b, between=False)


@wrong(GROUP_NORM, [F32], grad=True)
def group_norm_backward_over_a_padded_count(*operands: Tensor) -> Tensor:
    return with_backward(_merged_group_norm, partial(_group_norm_backward, multiple=256), *operands)


@wrong(ADD_RMS_NORM, [F16, F32])
def add_rms_norm_whose_tail_squares_lack_the_residual(
    x: Tensor, r: Tensor, w: Tensor
) -> tuple[Tensor, Tensor]:
    total, body = x.float() + r, len(w) // 8 * 8
    squares = _sum(total[:, :body] ** 2) + _sum(x[:, body:].float() ** 2)
    return (total * (torch.rsqrt(squares / len(w) + 1e-6) * w)).to(x.dtype), total.to(x.dtype)


@wrong(TALL_RMS_NORM, HALVES, grad=True)
def rms_norm_backward_with_narrow_atomic_adds(x: Tensor, w: Tensor) -> Tensor:
    return with_backward(TALL_RMS_NORM.reference, partial(_rms_norm_backward, buffer=w.dtype), x, w)


@wrong(SOFTMAX)
def softmax_whose_tail_leaves_the_sum_stale(x: Tensor) -> Tensor:
    top, total = _online_statistics(x, 64, rescale_tail=False)
    return ((x - top).exp() / total).to(x.dtype)


@wrong(LOG_SOFTMAX, grad=True)
def log_softmax_backward_whose_sum_drops_the_tail(x: Tensor) -> Tensor:
    return _log_softmax_from_result(x, x.shape[-1] // 8 * 8)


@wrong(MASKED_SOFTMAX, [F16, F32])
def masked_softmax_whose_sum_runs_one_past_the_length(x: Tensor, lengths: Tensor) -> Tensor:
    return _polynomial_softmax(x, padding(x, lengths + 1)).masked_fill(padding(x, lengths), 0)


@wrong(WINDOW_ATTENTION)
def window_attention_that_skips_a_block_too_early(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    rows = torch.arange(q.shape[-2])[:, None]
    # The oldest key is lost only where it is the last of its block.
    width = WINDOW - ((rows - WINDOW + 1) % 64 == 63).long()
    return _banded_attention(q, k, v, band(q.shape[-2], width))


@wrong(GROUPED_ATTENTION, [F32])
def grouped_attention_whose_splits_merge_through_float16(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _split_attention(q, k, v, F16)


@wrong(GROUPED_ATTENTION, [F16, F32], grad=True)
def grouped_attention_backward_whose_delta_lacks_a_key(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _recomputed_attention(q, k, v, k.shape[-2] - 1)


@wrong(LINEAR_GELU, grad=True)
def linear_gelu_backward_with_the_slope_of_quick_gelu(*operands: Tensor) -> Tensor:
    def slope(z: Tensor) -> Tensor:
        gate = torch.sigmoid(1.702 * z)
        return gate * (1 + 1.702 * z * (1 - gate))

    return _linear_gelu_with(slope, *operands)


@wrong(LINEAR_GELU)
def linear_gelu_whose_last_columns_repeat_a_bias(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return _fused_linear_gelu(x, w, b[torch.arange(len(b)).clamp(max=len(b) // 2 * 2 - 1)])


@wrong(BATCHED_MATMUL)
def batched_matmul_whose_corner_tile_drops_the_last_term(a: Tensor, b: Tensor) -> Tensor:
    out = a.float() @ b.float()
    out[-1, 32:, 32:] = a[-1, 32:, :-1].float() @ b[-1, :-1, 32:].float()
    return out.to(a.dtype)


@wrong(SMOOTHED_CROSS_ENTROPY, [F32])
def smoothed_cross_entropy_spread_over_the_other_classes(x: Tensor, labels: Tensor) -> Tensor:
    return _smoothed_loss(x, labels, others_only=True)


@wrong(SMOOTHED_CROSS_ENTROPY, [F16, F32], grad=True)
def smoothed_cross_entropy_backward_without_the_uniform_term(x: Tensor, labels: Tensor) -> Tensor:
    return _smoothed_loss_in_place(x, labels, 0)


@wrong(BINARY_CROSS_ENTROPY, HALVES)
def binary_cross_entropy_stored_by_dropping_bits(x: Tensor, y: Tensor) -> Tensor:
    loss = BINARY_CROSS_ENTROPY.reference(x.float(), y.float())
    dropped = 16 if x.dtype == BF16 else 13
    return (loss.view(torch.int32) >> dropped << dropped).view(F32).to(x.dtype)
