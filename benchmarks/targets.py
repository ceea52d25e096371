"""The figures of docs/performance.md: exact cpp beside torch, each from one run on this machine."""

import argparse
import statistics
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

# asv imports every file here, so the package and torch are imported late.
SIZES = ("1024x1024", "4096x4096")


def _speedups(title: str, **choice: Sequence[str]) -> str:
    from lowp_kernels.measure.catalogue import Choice, select_cases
    from lowp_kernels.measure.compare import compare
    from lowp_kernels.measure.team import Team

    settings = {"inputs": ["normal"], "layouts": ["contiguous"], "threads": ["1", "all"], **choice}
    ratios: dict[str, list[float]] = {}
    with Team(["cpp", "torch"], timeout=60) as team:
        for ours, *_, peer in compare(team, select_cases(Choice(**settings)), []):
            assert ours.promise_kept, ours
            assert ours.seconds
            assert peer.seconds
            ratios.setdefault(ours.case.threads, []).append(peer.seconds / ours.seconds)
    cells = (f"{statistics.geometric_mean(r):.2f}× ({min(r):.2f}×)" for r in ratios.values())
    return f"| {title} | {' | '.join(cells)} |"


def _in_turns(*calls: Callable[[], Any], number: int) -> list[float]:
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(21)]
    return [statistics.median(times) / number for times in zip(*rounds, strict=True)]


def speed() -> Iterator[str]:
    yield "| geometric mean (slowest) | one thread | all threads |\n|---|---|---|"
    for size in SIZES:
        for title, targets in (("16 bits", ("bf16", "f16")), ("float8", ("e4m3", "e5m2"))):
            yield _speedups(
                f"float32 to {title}, {size}",
                ops=["cast"],
                dtypes=["f32"],
                shapes=[size],
                settings=[*(f"dtype={t}" for t in targets), "rounding=nearest_even", "saturate=0"],
            )
        yield _speedups(
            f"sums, {size}",
            ops=["sum"],
            dtypes=["bf16", "f16", "f32"],
            shapes=[size],
            settings=["axis=none", "axis=0", "axis=1"],
        )


def overhead() -> Iterator[str]:
    import torch

    import lowp_kernels as lk

    tensor = torch.ones(16)
    yield "| 16 float32 elements | torch | array | tensor |\n|---|---|---|---|"
    for name, theirs, ours in (
        ("cast", partial(tensor.to, torch.bfloat16), partial(lk.cast, dtype="bfloat16")),
        ("sum", tensor.sum, partial(lk.sum)),
    ):
        calls = theirs, partial(ours, tensor.numpy()), partial(ours, tensor)
        peer, *times = _in_turns(*calls, number=2000)
        yield f"| {name} | {peer * 1e6:.1f} µs | {' | '.join(f'{t / peer:.1f}×' for t in times)} |"


def hard_data() -> Iterator[str]:
    import numpy as np

    import lowp_kernels as lk
    from lowp_kernels.measure.case import Case
    from lowp_kernels.measure.inputs import make_inputs

    def total(inputs: Sequence[Any], axis: int | None) -> None:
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
            data = [make_inputs(case) for case in cases]
            halves = [np.split(x, 2, axis or 0)[0] for x in data[-1]]
            data.append([np.concatenate([half, -half], axis or 0) for half in halves])
            normal, *others = _in_turns(*(partial(total, d, axis) for d in data), number=5)
            ratios.append([time / normal for time in others])
        yield f"| {dtype} | {' | '.join(f'{max(r):.1f}×' for r in zip(*ratios, strict=True))} |"
    lk.set_num_threads(None)


def main() -> None:
    tables = {table.__name__: table for table in (speed, overhead, hard_data)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, action="append", help="default: all")
    for name in parser.parse_args().table or tables:
        for line in tables[name]():
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
