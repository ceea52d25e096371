"""The figures of docs/performance.md: cpp beside torch, each from one run on this machine."""

import argparse
import statistics
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

from . import UNARY

# asv imports every file here, so the package and torch are imported late.
SIZES = ("1024x1024", "4096x4096")


def _select(**choice: Sequence[str]) -> list[Any]:
    from lowp_kernels.cases.selection import Choice, select_cases

    settings = {"inputs": ["normal"], "layouts": ["contiguous"], "threads": ["1", "all"], **choice}
    return select_cases(Choice(**settings))


def _ratios(
    cases: Sequence[Any], peers: Sequence[str] = ("torch",), accuracy: str = "exact"
) -> list[tuple[Any, str, float]]:
    """Each case, a peer that ran it, and that peer's time over ours."""
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import compare
    from lowp_kernels.measure.reference import CaseReference

    found, reference = [], CaseReference()
    with BackendWorkers.here(["cpp", *peers], timeout=60) as workers:
        for case in cases:
            records = compare(workers, reference, case, [])
            ours = next(record for record in records if record.accuracy == accuracy)
            others = [record for record in records if record.backend != "cpp"]
            assert ours.promise_kept, ours
            assert ours.seconds
            found += [(r.case, r.backend, r.seconds / ours.seconds) for r in others if r.seconds]
    return found


def _line(title: str, ratios: Sequence[tuple[Any, str, float]]) -> str:
    columns = ([r for case, _, r in ratios if case.threads == threads] for threads in ("1", "all"))
    cells = (f"{statistics.geometric_mean(c):.2f}× ({min(c):.2f}×)" for c in columns)
    return f"| {title} | {' | '.join(cells)} |"


def _speedups(title: str, **choice: Sequence[str]) -> str:
    return _line(title, _ratios(_select(**choice)))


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
    from lowp_kernels.cases.case import Case
    from lowp_kernels.cases.inputs import make_input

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
            data = [[make_input(case, variant)[0] for variant in (0, 1)] for case in cases]
            halves = [np.split(x, 2, axis or 0)[0] for x in data[-1]]
            data.append([np.concatenate([half, -half], axis or 0) for half in halves])
            normal, *others = _in_turns(*(partial(total, d, axis) for d in data), number=5)
            ratios.append([time / normal for time in others])
        yield f"| {dtype} | {' | '.join(f'{max(r):.1f}×' for r in zip(*ratios, strict=True))} |"
    lk.set_num_threads(None)


def resampling() -> Iterator[str]:
    from lowp_kernels.cases.selection import Choice, select_cases
    from lowp_kernels.ops.interpolate.cases import DOUBLED

    catalogue = select_cases(Choice(["interpolate", "interpolate_backward"], ["bf16", "uint8"]))
    doubled, odd, photos = [], [], []
    for case in catalogue:
        small = case.options.get("input_size", case.shape)
        size = case.options.get("size")
        if small == DOUBLED.get(case.options.get("mode", "nearest")):
            doubled.append(case)
        elif small == (1, 3, 540, 540):
            odd.append(case)
        elif size == (224, 224):
            photos.append(case)

    yield "| geometric mean (slowest) | one thread | all threads |\n|---|---|---|"
    ratios = _ratios(doubled)
    for mode in DOUBLED:
        yield _line(
            f"{mode} ×2", [r for r in ratios if r[0].options.get("mode", "nearest") == mode]
        )
    yield _line("**all of these**", ratios)
    ratios = _ratios(odd)
    for op in ("interpolate", "interpolate_backward"):
        yield _line(f"no simple ratio, `{op}`", [r for r in ratios if r[0].op == op])
    yield _speedups(
        "no simple ratio, 8 and 19 channels, channels_last",
        ops=["interpolate"],
        dtypes=["bf16"],
        shapes=["1x8x240x240", "1x19x240x240"],
        settings=["mode=bilinear", "size=377x401", "size=133x201"],
        layouts=["channels_last"],
    )
    ratios = _ratios(photos, ("torch", "opencv", "pillow"))
    for peer, antialias in (("torch", False), ("opencv", False), ("torch", True), ("pillow", True)):
        for layout in ("contiguous", "channels_last"):
            chosen = [r for r in ratios if (r[0].layout, r[1]) == (layout, peer)]
            chosen = [r for r in chosen if r[0].options.get("antialias", False) == antialias]
            yield _line(f"uint8{' antialiased' * antialias}, {layout}, beside {peer}", chosen)


def hard_images() -> Iterator[str]:
    import lowp_kernels as lk
    from lowp_kernels.cases.case import Case
    from lowp_kernels.cases.inputs import make_input

    lk.set_num_threads(1)
    kinds = ("normal", "constant", "sparse", "checker", "offset", "wide")
    yield f"| time over normal data | {' | '.join(kinds[1:])} |\n{'|---' * len(kinds)}|"
    for dtype in ("bfloat16", "uint8"):
        ratios = []
        for mode, size in product(("bilinear", "bicubic"), ((1080, 1080), (777, 1001), (333, 401))):
            options: dict[str, Any] = {"mode": mode, "size": size}
            cases = [Case.create("interpolate", dtype, (1, 1, 540, 540), options, k) for k in kinds]
            calls = [partial(lk.interpolate, make_input(case, 0)[0], **options) for case in cases]
            normal, *others = _in_turns(*calls, number=1)
            ratios.append([time / normal for time in others])
        yield f"| {dtype} | {' | '.join(f'{max(r):.1f}×' for r in zip(*ratios, strict=True))} |"

    photo = make_input(Case.create("interpolate", "uint8", (1, 3, 400, 530), {"size": 1}), 0)[0]
    crops = (photo[..., :h, :w].copy() for w in range(490, 511) for h in range(371, 381))
    resize = partial(lk.interpolate, size=224, mode="bilinear", antialias=True)
    unseen, same = iter(list(crops)), iter([photo[..., :375, :500].copy() for _ in range(210)])
    new, old = _in_turns(lambda: resize(next(unseen)), lambda: resize(next(same)), number=10)
    yield f"\nA size never seen before takes {new / old:.2f}× the time of a repeated one."
    lk.set_num_threads(None)


def math_functions() -> Iterator[str]:
    from lowp_kernels.cases.case import Case

    def cases(ops: Sequence[str], dtypes: Sequence[str]) -> list[Any]:
        chosen = product(ops, dtypes, ("1", "all"))
        return [Case.create(op, dtype, (1024, 1024), {}, threads=n) for op, dtype, n in chosen]

    nine, halves = [op for op in UNARY if op != "sqrt"], ("bfloat16", "float16")
    yield "| geometric mean (slowest) | one thread | all threads |\n|---|---|---|"
    for title, ops in (("nine functions", nine), ("atan2", ["atan2"])):
        yield _line(f"{title}, 16 bits", _ratios(cases(ops, halves)))
        for accuracy in ("exact", "fast"):
            ratios = _ratios(cases(ops, ["float32"]), accuracy=accuracy)
            yield _line(f"{title}, float32 {accuracy}", ratios)
    for title, others in (
        ("sqrt", ["sqrt"]),
        ("arithmetic", ["add", "subtract", "multiply", "divide"]),
    ):
        yield _line(f"{title}, 16 bits", _ratios(cases(others, halves)))
        yield _line(f"{title}, float32", _ratios(cases(others, ["float32"])))
    row = {"second_shape": (65,)}
    rows = [Case.create("multiply", "float32", (16133, 65), row, threads=n) for n in ("1", "all")]
    yield _line("multiply by a broadcast row of 65, float32", _ratios(rows))


def first_call() -> Iterator[str]:
    import numpy as np

    import lowp_kernels as lk

    lk.cast(np.ones(1), "float16", backend="cpp")
    calls = {
        f"{op} in {dtype}": partial(getattr(lk, op), np.ones(1, dtype), backend="cpp")
        for op, dtype in product(UNARY, ("bfloat16", "float16"))
    }
    seconds, name = max((timeit.timeit(call, number=1), name) for name, call in calls.items())
    yield f"The slowest first call, which builds a table, takes {seconds * 1e3:.1f} ms: {name}."


def main() -> None:
    every = speed, overhead, hard_data, resampling, hard_images, math_functions, first_call
    tables = {table.__name__: table for table in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, action="append", help="default: all")
    for name in parser.parse_args().table or tables:
        for line in tables[name]():
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
