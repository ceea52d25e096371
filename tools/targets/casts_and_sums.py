"""The speed tables of casts and sums, and of the overhead of a call."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import geometric_mean

import numpy as np
import torch
from numpy.typing import NDArray

import lowp_kernels as lk
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from tools.targets.timing import (
    HEADER,
    SIZES,
    in_turns,
    measure_ratios,
    on_threads,
    select,
    table_row,
)

_FORMATS = "bfloat16", "float16", "float32"
_IMAGES = (16, 64, 32, 32), (8, 96, 37, 29), (32, 512, 7, 7), (8, 3, 224, 224)


def speed() -> Iterator[str]:
    """Compare casts and sums with the faster of torch's and, for sums, NumKong's."""
    yield HEADER
    for size in SIZES:
        for title, targets in (("16 bits", ("bf16", "f16")), ("float8", ("e4m3", "e5m2"))):
            settings = [*(f"dtype={t}" for t in targets), "rounding=nearest_even", "saturate=0"]
            cases = select(ops=["cast"], dtypes=["f32"], shapes=[size], settings=settings)
            yield table_row(f"float32 to {title}, {size}", measure_ratios(cases))
    for size in (SIZES[0], "777x1291", SIZES[1]):
        axes = ["axis=none", "axis=0", "axis=1"]
        cases = select(ops=["sum"], dtypes=_FORMATS, shapes=[size], settings=axes)
        # NumKong takes fifty times as long over the first axis, so it skips the largest size.
        peers = ("torch",) if size == SIZES[1] else ("torch", "numkong")
        yield table_row(f"sums, {size}", measure_ratios(cases, peers))


def image_sums() -> Iterator[str]:
    """Compare sums over the pixels of channels-last images with torch's, and with a copy."""
    yield "| geometric mean (slowest) | one thread | all threads | % of a copy | on all |"
    yield "|---|---|---|---|---|"
    for dtype in _FORMATS:
        timed = []
        for shape in _IMAGES:
            x = torch.randn(shape, dtype=getattr(torch, dtype))
            x = x.contiguous(memory_format=torch.channels_last)
            copy = partial(torch.empty_like(x).copy_, x)
            calls = partial(lk.sum, x, (2, 3)), partial(x.sum, (2, 3)), copy
            timed.append(list(on_threads(calls, number=10)))
        cells, shares = [], []
        for times in zip(*timed, strict=True):
            speedups = [peer / ours for ours, peer, _ in times]
            cells.append(f"{geometric_mean(speedups):.2f}× ({min(speedups):.2f}×)")
            # A copy moves each byte twice, and a sum once.
            shares.append(f"{geometric_mean(copied / 2 / ours for ours, _, copied in times):.0%}")
        yield f"| {dtype} | {' | '.join(cells + shares)} |"


def overhead() -> Iterator[str]:
    """Compare the time of a call on a tiny array or tensor with torch's."""
    tensor = torch.ones(16)
    yield "| 16 float32 elements | torch | array | tensor |\n|---|---|---|---|"
    for name, peer_call, ours in (
        ("cast", partial(tensor.to, torch.bfloat16), partial(lk.cast, dtype="bfloat16")),
        ("sum", tensor.sum, partial(lk.sum)),
        ("exp", tensor.exp, partial(lk.exp)),
    ):
        calls = peer_call, partial(ours, tensor.numpy()), partial(ours, tensor)
        peer, *times = in_turns(*calls, number=2000)
        yield f"| {name} | {peer * 1e6:.1f} µs | {' | '.join(f'{peer / t:.2f}×' for t in times)} |"


def hard_data() -> Iterator[str]:
    """Show how much slower a sum is, at worst, on data that needs its later stages."""

    def total(inputs: Sequence[NDArray[np.generic]], axis: int | None) -> None:
        for x in inputs:
            lk.sum(x, axis, backend="cpp")

    lk.set_num_threads(1)
    kinds = ("normal", "cancelling", "remainder", "wide")
    yield "| time over normal data | cancelling | remainder | wide | wide, cancelling |"
    yield "|---|---|---|---|---|"
    for dtype in ("bfloat16", "float16", "float32", "float64"):
        ratios = []
        for axis in (None, 0, 1):
            cases = [Case.create("sum", dtype, (1024, 1024), {"axis": axis}, k) for k in kinds]
            data = [[make_input(case, variant)[0] for variant in (0, 1)] for case in cases]
            halves = [np.split(x, 2, axis or 0)[0] for x in data[-1]]
            data.append([np.concatenate([half, -half], axis or 0) for half in halves])
            normal, *others = in_turns(*(partial(total, d, axis) for d in data), number=5)
            ratios.append([seconds / normal for seconds in others])
        yield f"| {dtype} | {' | '.join(f'{max(r):.1f}×' for r in zip(*ratios, strict=True))} |"
    lk.set_num_threads(None)
