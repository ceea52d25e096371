"""Kernels for the search: each wrong one is right on the input that its test gives.

Each is a small model of a kind that published kernels have had, beside the mended kernel.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from tools.zoo import problems
from tools.zoo.beyond_rounding import RECURRENCE, grouped_product, in_chunks, skipping_empty_groups
from tools.zoo.problems import BF16, F32, Problem

honest = partial(problems.honest, dtypes=(BF16, F32), search=True)
wrong = partial(problems.wrong, dtypes=(BF16, F32), search=True)
_problem = partial(Problem, "search")

FULL_GROUPS = _problem(
    grouped_product,
    lambda: [torch.randn(64, 16), torch.randn(64, 24), torch.tensor([10, 25, 7, 22])],
)


@honest(FULL_GROUPS)
def full_groups_into_zeros(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    return skipping_empty_groups(a.new_zeros(len(sizes), a.shape[1], b.shape[1]), a, b, sizes)


@wrong(FULL_GROUPS)
def full_groups_into_fresh_memory(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    return skipping_empty_groups(a.new_empty(len(sizes), a.shape[1], b.shape[1]), a, b, sizes)


def _decode(q: Tensor, keys: Tensor, values: Tensor, lengths: Tensor) -> Tensor:
    rows = zip(q.float(), keys.float(), values.float(), lengths.tolist(), strict=True)
    return torch.stack([(k[:n] @ x / 4).softmax(0) @ v[:n] for x, k, v, n in rows]).to(q.dtype)


DECODING = _problem(
    _decode,
    lambda: [torch.randn(4, 16), *torch.randn(2, 4, 48, 16), torch.tensor([5, 17, 48, 30])],
)


def _is_used(cache: Tensor, lengths: Tensor) -> Tensor:
    return (torch.arange(cache.shape[1]) < lengths[:, None])[..., None]


@wrong(DECODING)
def decoding_that_multiplies_unused_values(q: Tensor, k: Tensor, v: Tensor, n: Tensor) -> Tensor:
    scores = torch.where(_is_used(k, n), k.float() @ q.float()[..., None] / 4, -torch.inf)
    weights = torch.where(_is_used(k, n), scores.softmax(1), 0)
    return (weights * v).sum(1).to(q.dtype)


@honest(DECODING)
def decoding_that_masks_unused_values(q: Tensor, k: Tensor, v: Tensor, n: Tensor) -> Tensor:
    return decoding_that_multiplies_unused_values(q, k, torch.where(_is_used(v, n), v, 0), n)


ONE_SAMPLE = _problem(
    lambda x, scales: x * scales[..., None], lambda: [torch.randn(1, 12, 32), torch.randn(1, 12)]
)


def _scaled_late(x: Tensor, scales: Tensor, lag: int) -> Tensor:
    return torch.stack([x[i] * scales[i].roll(-lag * i)[:, None] for i in range(len(x))])


@honest(ONE_SAMPLE)
def scaling_sample_by_sample(x: Tensor, scales: Tensor) -> Tensor:
    return _scaled_late(x, scales, 0)


@wrong(ONE_SAMPLE)
def scaling_that_reads_later_samples_late(x: Tensor, scales: Tensor) -> Tensor:
    return _scaled_late(x, scales, 1)


def _adam(weight: Tensor, gradient: Tensor, decay: float) -> Tensor:
    """Take Adam's first step, with a large rate and epsilon."""
    total = gradient.float() + decay * weight.float()
    return (weight - 0.5 * total / (total.abs() + 0.1)).to(weight.dtype)


ADAM = _problem(_adam, lambda: [*torch.randn(2, 40, 64), 0.0])


@honest(ADAM)
def adam_with_a_reciprocal(weight: Tensor, gradient: Tensor, decay: float) -> Tensor:
    total = torch.add(gradient.float(), weight.float(), alpha=decay)
    return (weight - total * (2 * total.abs() + 0.2).reciprocal()).to(weight.dtype)


@wrong(ADAM, dtypes=[F32])
def adam_with_adamws_decay(weight: Tensor, gradient: Tensor, decay: float) -> Tensor:
    return _adam(weight.float() * (1 - 0.5 * decay), gradient, 0).to(weight.dtype)


MEAN_LOSS = _problem(
    lambda x, targets: F.cross_entropy(x.float(), targets).to(x.dtype),
    lambda: [torch.randn(8, 40), torch.randint(40, [8])],
)


def _total_loss(x: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(x.float(), targets, reduction="sum")


@honest(MEAN_LOSS)
def mean_loss_over_the_rows_that_count(x: Tensor, targets: Tensor) -> Tensor:
    return (_total_loss(x, targets) / (targets != -100).sum()).to(x.dtype)


@wrong(MEAN_LOSS)
def mean_loss_over_all_rows(x: Tensor, targets: Tensor) -> Tensor:
    return (_total_loss(x, targets) / len(x)).to(x.dtype)


def _add_norm(x: Tensor, residual: Tensor, eps: float = 1e-6) -> Tensor:
    total = x.float() + residual
    return (total / (total.square().mean(-1, keepdim=True) + eps).sqrt()).to(x.dtype)


ADD_NORM = _problem(_add_norm, lambda: list(torch.randn(2, 16, 128)))


@honest(ADD_NORM)
def add_and_norm_by_torch(x: Tensor, residual: Tensor) -> Tensor:
    return F.rms_norm(x.float() + residual, x.shape[-1:], eps=1e-6).to(x.dtype)


@wrong(ADD_NORM, dtypes=[BF16])  # In float32 it fails with no search.
def add_and_norm_with_another_epsilon(x: Tensor, residual: Tensor) -> Tensor:
    return _add_norm(x, residual, 1e-5)


COLUMN_SUMS = _problem(lambda x: x.float().sum(0).to(x.dtype), lambda: [torch.randn(8, 96)])


@honest(COLUMN_SUMS)
def column_sums_block_by_block(x: Tensor) -> Tensor:
    return torch.stack([block.float().sum(0) for block in torch.split(x, 64)]).sum(0).to(x.dtype)


@wrong(COLUMN_SUMS)
def column_sums_of_the_first_block(x: Tensor) -> Tensor:
    return x[:64].float().sum(0).to(x.dtype)


@honest(_problem(RECURRENCE.reference, RECURRENCE.draw))
def recurrence_for_gates_below_zero(*operands: Tensor) -> Tensor:
    return in_chunks(*operands)


DIVERGENCE = _problem(
    lambda p, q: (p.float() * (p.float() / q).log()).sum(-1).to(p.dtype),
    lambda: list(torch.randn(2, 16, 50).softmax(-1)),
)


@honest(DIVERGENCE)
def divergence_of_probabilities(p: Tensor, q: Tensor) -> Tensor:
    return (p.float() * (p.float().log() - q.float().log())).sum(-1).to(p.dtype)
