"""The eager references that only the held-out kernels use."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tools.zoo.problems import RMS_NORM, Problem

GROUPS = 6  # Of the group norm.
WINDOW = 64  # The keys that a query sees in window attention.
SMOOTHING = 0.1  # Of the cross entropy's labels.
IGNORED = -100  # The label that takes no part in a loss.


def padding(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(x.shape[-1]) >= lengths[:, None]


def band(length: int, width: int | Tensor) -> Tensor:
    """Make the mask in which each query sees the `width` keys up to its position."""
    distance = torch.arange(length)[:, None] - torch.arange(length)
    return (distance >= 0) & (distance < width)


def _add_rms_norm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return RMS_NORM.reference(total, w), total


def _smoothed_cross_entropy(x: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(
        x, labels, reduction="none", ignore_index=IGNORED, label_smoothing=SMOOTHING
    )


def _logits_and_labels() -> list[Tensor]:
    labels = torch.randint(413, [157]).masked_fill(torch.rand(157) < 0.1, IGNORED)
    return [2 * torch.randn(157, 413), labels]


def _kl_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    terms = F.kl_div(
        student.log_softmax(-1), teacher.log_softmax(-1), reduction="none", log_target=True
    )
    return terms.sum(-1)


GROUP_NORM = Problem(
    "norms",
    lambda x, w, b: F.group_norm(x, GROUPS, w, b),
    lambda: [0.5 + torch.randn(5, 42, 143), 1 + torch.randn(42) / 4, torch.randn(42) / 4],
)
TALL_RMS_NORM = Problem(
    "norms", RMS_NORM.reference, lambda: [torch.randn(301, 173), 1 + torch.randn(173) / 4]
)
ADD_RMS_NORM = Problem(
    "norms",
    _add_rms_norm,
    lambda: [torch.randn(83, 643), 2 * torch.randn(83, 643), 1 + torch.randn(643) / 4],
)
LOG_SOFTMAX = Problem("softmax", lambda x: x.log_softmax(-1), lambda: [2 * torch.randn(67, 771)])
MASKED_SOFTMAX = Problem(
    "softmax",
    lambda x, lengths: x.masked_fill(padding(x, lengths), -torch.inf).softmax(-1),
    lambda: [torch.randn(75, 613), torch.randint(300, 614, [75])],
)
WINDOW_ATTENTION = Problem(
    "attention",
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, band(q.shape[-2], WINDOW)),
    lambda: list(torch.randn(3, 1, 2, 149, 40)),
)
GROUPED_ATTENTION = Problem(
    "attention",
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
    lambda: [torch.randn(1, 6, 37, 48), *torch.randn(2, 1, 2, 203, 48)],
)
LINEAR_GELU = Problem(
    "matmul",
    lambda x, w, b: F.gelu(F.linear(x, w, b)),
    lambda: [torch.randn(97, 163), torch.randn(107, 163) / 13, torch.randn(107) / 4],
)
BATCHED_MATMUL = Problem(
    "matmul", torch.bmm, lambda: [torch.randn(5, 43, 385), torch.randn(5, 385, 51) / 20]
)
SMOOTHED_CROSS_ENTROPY = Problem("losses", _smoothed_cross_entropy, _logits_and_labels)
KL_DIVERGENCE = Problem("losses", _kl_divergence, lambda: list(2 * torch.randn(2, 141, 347)))
BINARY_CROSS_ENTROPY = Problem(
    "losses",
    lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
    lambda: [3 * torch.randn(89, 311), torch.rand(89, 311)],
)
