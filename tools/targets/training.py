"""The table of training: each layer's forward and backward pass together, through autograd."""

import statistics
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

import lowp_kernels as lk
from lowp_kernels.measure.peak_memory import measure_peak

_Layer = Callable[..., Tensor]
"""A layer's forward pass, given a library (ours or torch.nn.functional) and the operands."""

_ROWS = (819, 640), (210, 2500), (64, 8192)
_IMAGES = (2, 320, 24, 32), (2, 1280, 16, 16)
_CLASSES = ((6, 21, 64, 64),)


class _Work(NamedTuple):
    """A row of the table."""

    title: str
    layer: _Layer
    shapes: tuple[tuple[int, ...], ...] = _ROWS
    parameters: int = 0
    """1 for a weight, and 2 for a bias too."""
    layout: torch.memory_format = torch.contiguous_format


def _group_norm(library: Any, x: Tensor, *parameters: Tensor) -> Tensor:
    return library.group_norm(x, 32, *parameters)


_TABLE = (
    _Work("`softmax`", lambda library, x: library.softmax(x, 1)),
    _Work("`softmax` over 21 channels", lambda library, x: library.softmax(x, 1), _CLASSES),
    _Work("`log_softmax`", lambda library, x: library.log_softmax(x, 1)),
    _Work("`layer_norm`", lambda library, x, *p: library.layer_norm(x, x.shape[1:], *p), _ROWS, 2),
    _Work("`rms_norm`", lambda library, x, *p: library.rms_norm(x, x.shape[1:], *p), _ROWS, 1),
    _Work("`group_norm`", _group_norm, _IMAGES, 2),
    _Work("`group_norm`, channels-last", _group_norm, _IMAGES, 2, torch.channels_last),
    _Work("`gelu`", lambda library, x: library.gelu(x), _ROWS[1:2]),
    _Work("`silu`", lambda library, x: library.silu(x), _ROWS[1:2]),
)


class _Figures(NamedTuple):
    """One case's speed-ups and shares of a copy's speed, on one thread and on all."""

    speedups: list[float]
    copy_shares: list[float]
    memory_ratio: float


def _measure(work: _Work, shape: tuple[int, ...], dtype: torch.dtype) -> _Figures:
    x, grad = (torch.randn(shape).to(dtype, memory_format=work.layout) for _ in range(2))
    parameters = [torch.randn(shape[1]).to(dtype) for _ in range(work.parameters)]
    leaves = [y.detach().requires_grad_() for y in (x, *parameters)]

    def both_passes(library: object) -> object:
        return torch.autograd.grad(work.layer(library, *leaves), leaves, grad)

    ours, theirs = partial(both_passes, lk), partial(both_passes, torch.nn.functional)
    speedups, copy_shares = [], []
    for threads in (1, None):
        lk.set_num_threads(threads)
        torch.set_num_threads(lk.get_num_threads())
        # They do not take turns, as one library's idle threads would slow the other's.
        our_time, their_time, copy_time = (
            statistics.median(timeit.repeat(call, number=1, repeat=11))
            for call in (ours, theirs, x.clone)
        )
        speedups.append(their_time / our_time)
        # The two passes read three arrays and write two. A copy reads one and writes one.
        copy_shares.append(2.5 * copy_time / our_time)
    our_peak, their_peak = measure_peak(ours), measure_peak(theirs)
    assert our_peak
    assert their_peak
    return _Figures(speedups, copy_shares, our_peak.most / their_peak.most)


def _row(title: str, cases: list[_Figures]) -> str:
    speedups = zip(*(case.speedups for case in cases), strict=True)
    shares = zip(*(case.copy_shares for case in cases), strict=True)
    cells = [f"{statistics.geometric_mean(x):.2f}× ({min(x):.2f}×)" for x in speedups]
    cells.append(", ".join(f"{statistics.geometric_mean(x):.0%}" for x in shares))
    cells.append(f"{max(case.memory_ratio for case in cases):.2f}×")
    return f"| {title} | {' | '.join(cells)} |"


def training() -> Iterator[str]:
    """Compare the time and the peak memory of both passes with torch's, in 16 bits."""
    yield "| geometric mean (slowest) | one thread | all threads | % of a copy | most memory |"
    yield "|---|---|---|---|---|"
    every = []
    for work in _TABLE:
        settings = product(work.shapes, (torch.bfloat16, torch.float16))
        cases = [_measure(work, shape, dtype) for shape, dtype in settings]
        every += cases
        yield _row(work.title, cases)
    yield _row("**all of these**", every)
