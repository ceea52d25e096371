"""The speed tables of softmax, the norms, the activations, matrix products and attention."""

import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from threadpoolctl import threadpool_limits

import lowp_kernels as lk
from lowp_kernels.cases.case import Case
from tools.targets.timing import BOTH_LAYOUTS, HEADER, Ratio, measure_ratios, table_row


def _layer_cases(op: str, dtype: str) -> Iterator[Case]:
    for threads in ("1", "all"):
        create = partial(Case.create, op, dtype, threads=threads)
        if op == "group_norm":
            for shape, layout in product([(2, 320, 24, 32), (2, 1280, 16, 16)], BOTH_LAYOUTS):
                yield create(shape, {"num_groups": 32}, layout=layout)
        elif op in ("gelu", "silu"):
            forms = [{}, {"approximate": "tanh"}] if op == "gelu" else [{}]
            yield from (create((200, 2500), options) for options in forms)
        else:
            yield from (create((2**19 // width, width), {}) for width in (640, 2500, 8192))


def layers() -> Iterator[str]:
    """Compare softmax, the norms and the activations with torch and onnxruntime."""
    ops = "softmax", "log_softmax", "layer_norm", "rms_norm", "group_norm", "gelu", "silu"
    yield HEADER
    for title, dtypes in (("16 bits", ("bfloat16", "float16")), ("float32", ("float32",))):
        cases = [case for op, dtype in product(ops, dtypes) for case in _layer_cases(op, dtype)]
        ratios = measure_ratios(cases, ("torch", "onnxruntime"))
        chosen = [r for r in ratios if r.peer == "torch"]
        for op in ops:
            yield table_row(f"`{op}`, {title}", [r for r in chosen if r.case.op == op])
        yield table_row(f"**all of these, {title}**", chosen)
    for op in ("softmax", "rms_norm"):
        chosen = [r for r in ratios if (r.case.op, r.peer) == (op, "onnxruntime")]
        yield table_row(f"`{op}`, float32, beside onnxruntime", chosen)
    for peer in ("torch", "onnxruntime"):
        fast = [Ratio(r.case, peer, r.fast_speedup or 0, None) for r in ratios if r.peer == peer]
        yield table_row(f"float32 fast, beside {peer}", fast)


def _in_bursts(*calls: Callable[[], object]) -> list[float]:
    """Time the calls with a pause between, in which the last library's threads stop spinning."""

    def burst(call: Callable[[], object]) -> float:
        time.sleep(0.2)
        return min(timeit.repeat(call, number=1, repeat=4))

    rounds = [list(map(burst, calls)) for _ in range(5)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def products() -> Iterator[str]:
    """Compare matrix products and attention with torch's, in bfloat16 and in float64."""
    cores, attend = lk.get_num_threads(), torch.nn.functional.scaled_dot_product_attention
    yield "| bfloat16 | threads | time | beside float64 | beside torch | fast, beside torch |"
    yield "|---|---|---|---|---|---|"
    for title, ours, peer_call, shapes in (
        ("`matmul`, 701×689×713", lk.matmul, torch.matmul, [(701, 689), (689, 713)]),
        ("`attention`, 8 heads of 512×64", lk.attention, attend, [(1, 8, 512, 64)] * 3),
        (
            "`linear`, one row by 4096×4096",
            lk.linear,
            torch.nn.functional.linear,
            [(1, 4096), (4096, 4096)],
        ),
    ):
        x: list[Any] = [torch.randn(shape).bfloat16() for shape in shapes]
        wide = [one.double() for one in x]
        in_double = partial(peer_call, *wide)
        if ours is lk.matmul:
            in_double = partial(wide[0].numpy().dot, wide[1].numpy())
        for threads in (1, cores):
            lk.set_num_threads(threads)
            torch.set_num_threads(threads)
            with threadpool_limits(threads):
                exact, fast, double, peer = _in_bursts(
                    partial(ours, *x),
                    partial(ours, *x, accuracy="fast"),
                    in_double,
                    partial(peer_call, *x),
                )
            ratios = " | ".join(f"{r:.2f}×" for r in (double / exact, peer / exact, peer / fast))
            yield f"| {title} | {threads} | {exact * 1e3:.1f} ms | {ratios} |"
    lk.set_num_threads(None)
