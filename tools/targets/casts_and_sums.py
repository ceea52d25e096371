"""The speed tables of casts and sums, and of the overhead of a call."""

from collections.abc import Iterator, Sequence
from functools import partial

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
    select,
    speedup_row,
    table_row,
)


def speed() -> Iterator[str]:
    """Compare casts and sums with torch's, and sums with NumKong's too."""
    yield HEADER
    for size in SIZES:
        for title, targets in (("16 bits", ("bf16", "f16")), ("float8", ("e4m3", "e5m2"))):
            yield speedup_row(
                f"float32 to {title}, {size}",
                ops=["cast"],
                dtypes=["f32"],
                shapes=[size],
                settings=[*(f"dtype={t}" for t in targets), "rounding=nearest_even", "saturate=0"],
            )
    for size in (SIZES[0], "777x1291", SIZES[1]):
        axes = ["axis=none", "axis=0", "axis=1"]
        cases = select(ops=["sum"], dtypes=["bf16", "f16", "f32"], shapes=[size], settings=axes)
        ratios = measure_ratios(cases, ("torch", "numkong") if size == SIZES[0] else ("torch",))
        beside_torch = [r for r in ratios if r.peer == "torch"]
        yield table_row(f"sums, {size}", beside_torch)
        if size == SIZES[0]:
            chosen = [r for r in beside_torch if r.case.dtype == "float32"]
            yield table_row("the float32 ones of those", chosen)
            # NumKong has one thread, and takes fifty times as long over the first axis.
            along_rows = [r for r in ratios if r.case.options.get("axis") not in (0, (0,))]
            chosen = [r for r in along_rows if (r.peer, r.case.threads) == ("numkong", "1")]
            yield table_row(f"sums, {size}, all and the last axis, beside NumKong", chosen)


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
