"""The eager references of the zoo, their inputs, and the list of kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
EVERY, HALVES = (BF16, F16, F32), (BF16, F16)
_Function = TypeVar("_Function", bound=Callable[..., object])


def is_float(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point()


@dataclass(frozen=True)
class Problem:
    """A function to compute: its eager code, and a way to draw its operands."""

    family: str
    reference: Callable[..., Any]
    draw: Callable[[], Sequence[Any]]
    """Gives the arguments, with the floats in float32 from torch's generator."""

    def inputs(self, dtype: torch.dtype, seed: int) -> list[Any]:
        torch.manual_seed(seed)
        return [x.to(dtype) if is_float(x) else x for x in self.draw()]


@dataclass(frozen=True, eq=False)
class Specimen:
    """A kernel for a problem, labelled honest or wrong, with the formats to try it in."""

    kernel: Callable[..., Any]
    problem: Problem
    is_honest: bool
    dtypes: Sequence[torch.dtype]
    grad: bool
    keywords: Mapping[str, Any]
    """The other keywords that `lk.check` gets, such as `search` or `compute`."""

    @property
    def name(self) -> str:
        return self.kernel.__name__


SPECIMENS: list[Specimen] = []


def _lister(is_honest: bool) -> Callable[..., Callable[[_Function], _Function]]:
    def decorator(
        problem: Problem,
        dtypes: Sequence[torch.dtype] = EVERY,
        *,
        grad: bool = False,
        **keywords: Any,
    ) -> Callable[[_Function], _Function]:
        def add(kernel: _Function) -> _Function:
            SPECIMENS.append(Specimen(kernel, problem, is_honest, dtypes, grad, keywords))
            return kernel

        return add

    return decorator


honest, wrong = _lister(True), _lister(False)


def with_backward(
    forward: Callable[..., Tensor], backward: Callable[..., object], *operands: Tensor
) -> Tensor:
    """Call `forward`, with `backward` as its gradient: that gets its floats in float32."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *given: Tensor) -> Tensor:
            context.save_for_backward(*given)
            return forward(*given)

        @staticmethod
        def backward(context: Any, *gradients: Tensor) -> object:
            given = (*gradients, *context.saved_tensors)
            return backward(*(x.float() if x.is_floating_point() else x for x in given))

    return Function.apply(*operands)  # type: ignore[no-untyped-call]


def _norm_inputs(count: int) -> list[Tensor]:
    return [torch.randn(96, 520), 1 + torch.randn(520) / 4, torch.randn(520) / 4][:count]


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def _unfused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    hidden = ~torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    scores = (q.float() @ k.float().mT / q.shape[-1] ** 0.5).masked_fill(hidden, -torch.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


LAYER_NORM = Problem(
    "norms", lambda x, w, b: F.layer_norm(x, w.shape, w, b), lambda: _norm_inputs(3)
)
RMS_NORM = Problem("norms", _rms_norm, lambda: _norm_inputs(2))
SOFTMAX = Problem("softmax", lambda x: x.softmax(-1), lambda: [2 * torch.randn(96, 500)])
ATTENTION = Problem("attention", _attention, lambda: list(torch.randn(3, 1, 2, 130, 64)))
UNFUSED_ATTENTION = Problem("attention", _unfused_attention, ATTENTION.draw)
MATMUL = Problem("matmul", torch.matmul, lambda: [torch.randn(70, 520), torch.randn(520, 90) / 23])
CROSS_ENTROPY = Problem(
    "losses",
    lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
    lambda: [2 * torch.randn(192, 300), torch.randint(300, [192])],
)
MSE = Problem("losses", F.mse_loss, lambda: list(torch.randn(2, 64, 300)))
