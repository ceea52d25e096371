"""The figures of docs/performance.md: cpp beside torch, each from one run on this machine."""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from . import UNARY

# asv imports every file here, so the package and torch are imported late.
SIZES = ("1024x1024", "4096x4096")
HEADER = """| geometric mean (slowest) | one thread | all threads | % of bandwidth |
|---|---|---|---|"""
BOTH_LAYOUTS = ("contiguous", "channels_last")


def _select(**choice: Sequence[str]) -> list[Any]:
    from lowp_kernels.cases.selection import Choice, select_cases

    settings = {"inputs": ["normal"], "layouts": ["contiguous"], "threads": ["1", "all"], **choice}
    return select_cases(Choice(**settings))


class Ratio(NamedTuple):
    case: Any
    peer: str
    speedup: float
    bandwidth_share: float | None
    fast_speedup: float | None = None


def _ratios(
    cases: Sequence[Any], peers: Sequence[str] = ("torch",), accuracy: str = "exact"
) -> list[Ratio]:
    """For each case and each peer that ran it, that peer's time over ours."""
    from lowp_kernels.measure.backends import BackendWorkers
    from lowp_kernels.measure.compare import compare
    from lowp_kernels.measure.reference import CaseTruth

    found, reference = [], CaseTruth()
    with BackendWorkers.here(["cpp", *peers], timeout=60) as workers:
        for case in cases:
            records = compare(workers, reference, case, [])
            ours = next(record for record in records if record.accuracy == accuracy)
            assert ours.promise_kept, ours
            assert ours.seconds
            fast = next(
                (r.seconds for r in records if r.accuracy == "fast" and r.promise_kept), None
            )
            found += [
                Ratio(
                    r.case,
                    r.backend,
                    r.seconds / ours.seconds,
                    ours.bandwidth_share,
                    fast and r.seconds / fast,
                )
                for r in records
                if r.seconds and r.backend != "cpp"
            ]
    return found


def _line(title: str, ratios: Sequence[Ratio]) -> str:
    alone, shared = ([r for r in ratios if r.case.threads == n] for n in ("1", "all"))
    speedups = ([r.speedup for r in column] for column in (alone, shared))
    cells = [f"{statistics.geometric_mean(c):.2f}× ({min(c):.2f}×)" if c else "" for c in speedups]
    shares = [r.bandwidth_share for r in alone if r.bandwidth_share]
    cells.append(f"{statistics.geometric_mean(shares):.0%}" if shares else "")
    return f"| {title} | {' | '.join(cells)} |"


def _speedups(title: str, **choice: Sequence[str]) -> str:
    return _line(title, _ratios(_select(**choice)))


def _in_turns(*calls: Callable[[], Any], number: int) -> list[float]:
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(21)]
    return [statistics.median(times) / number for times in zip(*rounds, strict=True)]


def speed() -> Iterator[str]:
    yield HEADER
    for size in SIZES:
        for title, targets in (("16 bits", ("bf16", "f16")), ("float8", ("e4m3", "e5m2"))):
            yield _speedups(
                f"float32 to {title}, {size}",
                ops=["cast"],
                dtypes=["f32"],
                shapes=[size],
                settings=[*(f"dtype={t}" for t in targets), "rounding=nearest_even", "saturate=0"],
            )
    for size in (SIZES[0], "777x1291", SIZES[1]):
        axes = ["axis=none", "axis=0", "axis=1"]
        cases = _select(ops=["sum"], dtypes=["bf16", "f16", "f32"], shapes=[size], settings=axes)
        ratios = _ratios(cases, ("torch", "numkong") if size == SIZES[0] else ("torch",))
        beside_torch = [r for r in ratios if r.peer == "torch"]
        yield _line(f"sums, {size}", beside_torch)
        if size == SIZES[0]:
            chosen = [r for r in beside_torch if r.case.dtype == "float32"]
            yield _line("the float32 ones of those", chosen)
            # NumKong has one thread, and takes fifty times as long over the first axis.
            along_rows = [r for r in ratios if r.case.options.get("axis") not in (0, (0,))]
            chosen = [r for r in along_rows if (r.peer, r.case.threads) == ("numkong", "1")]
            yield _line(f"sums, {size}, all and the last axis, beside NumKong", chosen)


def overhead() -> Iterator[str]:
    import torch

    import lowp_kernels as lk

    tensor = torch.ones(16)
    yield "| 16 float32 elements | torch | array | tensor |\n|---|---|---|---|"
    for name, theirs, ours in (
        ("cast", partial(tensor.to, torch.bfloat16), partial(lk.cast, dtype="bfloat16")),
        ("sum", tensor.sum, partial(lk.sum)),
        ("exp", tensor.exp, partial(lk.exp)),
    ):
        calls = theirs, partial(ours, tensor.numpy()), partial(ours, tensor)
        peer, *times = _in_turns(*calls, number=2000)
        yield f"| {name} | {peer * 1e6:.1f} µs | {' | '.join(f'{peer / t:.2f}×' for t in times)} |"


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
            ratios.append([own / normal for own in others])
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

    yield HEADER
    ratios = _ratios(doubled)
    for mode in DOUBLED:
        chosen = [r for r in ratios if r.case.options.get("mode", "nearest") == mode]
        yield _line(f"{mode} ×2", chosen)
    yield _line("**all of these**", ratios)
    yield _line("**the same on other sizes**", _ratios(list(_doubled_elsewhere())))
    ratios = _ratios(odd)
    for op in ("interpolate", "interpolate_backward"):
        yield _line(f"no simple ratio, `{op}`", [r for r in ratios if r.case.op == op])
    yield _speedups(
        "no simple ratio, 8 and 19 channels, channels_last",
        ops=["interpolate"],
        dtypes=["bf16"],
        shapes=["1x8x240x240", "1x19x240x240"],
        settings=["mode=bilinear", "mode=bicubic", "size=377x401", "size=133x201"],
        layouts=["channels_last"],
    )
    ratios = _ratios(photos, ("torch", "opencv", "pillow"))
    for peer, antialias in (("torch", False), ("opencv", False), ("torch", True), ("pillow", True)):
        for layout in BOTH_LAYOUTS:
            chosen = [r for r in ratios if (r.case.layout, r.peer) == (layout, peer)]
            chosen = [r for r in chosen if r.case.options.get("antialias", False) == antialias]
            yield _line(f"uint8{' antialiased' * antialias}, {layout}, beside {peer}", chosen)
    for peer, antialias in (("opencv", False), ("torch", True)):
        cases = _select(
            ops=["interpolate"],
            dtypes=["uint8"],
            shapes=["1x3x853x1280", "1x3x427x640"],
            settings=["mode=bilinear", "mode=bicubic", "size=299x331", f"antialias={antialias:d}"],
            layouts=["channels_last"],
        )
        title = f"uint8{' antialiased' * antialias}, channels_last, other sizes, beside {peer}"
        yield _line(title, _ratios(cases, (peer,)))
    yield _beside_fast_image_resize([case for case in photos if case.options.get("antialias")])


def _doubled_elsewhere() -> Iterator[Any]:
    from lowp_kernels.cases.case import Case

    shapes = {"nearest": (4, 6, 171, 263), "linear": (5, 131, 347), "bilinear": (2, 7, 157, 229)}
    shapes |= {"trilinear": (2, 4, 5, 61, 83), "bicubic": (2, 4, 149, 251)}
    for (mode, shape), layout, threads in product(shapes.items(), BOTH_LAYOUTS, ("1", "all")):
        if len(shape) > 3 or layout == "contiguous":
            create = partial(Case.create, dtype="bfloat16", layout=layout, threads=threads)
            yield create("interpolate", shape=shape, options={"mode": mode, "scale_factor": 2})
            large = (*shape[:2], *(2 * n for n in shape[2:]))
            options = {"mode": mode, "input_size": shape}
            yield create("interpolate_backward", shape=large, options=options)


def _beside_fast_image_resize(cases: Sequence[Any]) -> str:
    """Its resize alone: as a backend it would also be charged for three copies."""
    import lowp_kernels as lk
    from lowp_backends.fast_image_resize import prepare
    from lowp_kernels.cases.inputs import make_input

    lk.set_num_threads(1)
    ratios = []
    for case in cases:
        if (case.layout, case.threads) == ("channels_last", "1"):
            x, options = make_input(case, 0)[0], case.options
            theirs = prepare(x[0].transpose(1, 2, 0), options["size"], options["mode"])
            peer, ours = _in_turns(theirs, partial(lk.interpolate, x, **options), number=3)
            ratios.append(Ratio(case, "fast_image_resize", peer / ours, None))
    lk.set_num_threads(None)
    return _line("uint8 antialiased, channels_last, beside fast_image_resize", ratios)


def page_faults() -> Iterator[str]:
    import resource

    import numpy as np

    import lowp_kernels as lk

    lk.set_num_threads(1)
    yield "| result of bilinear ×2 | page faults per call | time in the system |\n|---|---|---|"
    for planes in (4, 16, 64, 256):
        x = np.random.default_rng(0).standard_normal((1, planes, 256, 256)).astype("bfloat16")
        call, number = partial(lk.interpolate, x, scale_factor=2, mode="bilinear"), 8192 // planes
        size, before = call().nbytes, resource.getrusage(resource.RUSAGE_SELF)
        seconds = timeit.timeit(call, number=number)
        after = resource.getrusage(resource.RUSAGE_SELF)
        faults, system = after.ru_minflt - before.ru_minflt, after.ru_stime - before.ru_stime
        yield f"| {size >> 20} MiB | {faults / number:.0f} | {system / seconds:.0%} |"
    lk.set_num_threads(None)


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
            ratios.append([own / normal for own in others])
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
    yield HEADER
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


def _layer_cases(op: str, dtype: str) -> Iterator[Any]:
    from lowp_kernels.cases.case import Case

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
    ops = "softmax", "log_softmax", "layer_norm", "rms_norm", "group_norm", "gelu", "silu"
    yield HEADER
    for title, dtypes in (("16 bits", ("bfloat16", "float16")), ("float32", ("float32",))):
        cases = [case for op, dtype in product(ops, dtypes) for case in _layer_cases(op, dtype)]
        ratios = _ratios(cases, ("torch", "onnxruntime"))
        chosen = [r for r in ratios if r.peer == "torch"]
        for op in ops:
            yield _line(f"`{op}`, {title}", [r for r in chosen if r.case.op == op])
        yield _line(f"**all of these, {title}**", chosen)
    for op in ("softmax", "rms_norm"):
        own = [r for r in ratios if (r.case.op, r.peer) == (op, "onnxruntime")]
        yield _line(f"`{op}`, float32, beside onnxruntime", own)
    for peer in ("torch", "onnxruntime"):
        fast = [Ratio(r.case, peer, r.fast_speedup or 0, None) for r in ratios if r.peer == peer]
        yield _line(f"float32 fast, beside {peer}", fast)


def _in_bursts(*calls: Callable[[], Any]) -> list[float]:
    """The pause lets one library's threads stop spinning before the next one's start."""

    def burst(call: Callable[[], Any]) -> float:
        time.sleep(0.2)
        return min(timeit.repeat(call, number=1, repeat=4))

    rounds = [list(map(burst, calls)) for _ in range(5)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def products() -> Iterator[str]:
    import torch
    from threadpoolctl import threadpool_limits

    import lowp_kernels as lk

    cores, attend = lk.get_num_threads(), torch.nn.functional.scaled_dot_product_attention
    yield "| bfloat16 | threads | time | beside float64 | beside torch | fast, beside torch |"
    yield "|---|---|---|---|---|---|"
    for title, ours, theirs, shapes in (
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
        in_double = partial(theirs, *wide)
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
                    partial(theirs, *x),
                )
            ratios = " | ".join(f"{r:.2f}×" for r in (double / exact, peer / exact, peer / fast))
            yield f"| {title} | {threads} | {exact * 1e3:.1f} ms | {ratios} |"
    lk.set_num_threads(None)


def _on_threads(calls: Sequence[Callable[[], Any]], number: int) -> Iterator[list[float]]:
    """The calls' times on one thread, and then on all."""
    import torch

    import lowp_kernels as lk

    for threads in (1, None):
        lk.set_num_threads(threads)
        torch.set_num_threads(lk.get_num_threads())
        yield _in_turns(*calls, number=number)


def quantization() -> Iterator[str]:
    import numpy as np

    import lowp_kernels as lk
    from lowp_kernels.numbers.schemes import SCHEMES

    yield "| bfloat16 | beside torchao | on all threads | beside a copy | on all threads |"
    yield "|---|---|---|---|---|"
    for size, schemes in product(
        SIZES,
        (
            list(SCHEMES)[:2],
            list(SCHEMES)[2:4],
            ["mxfp4"],
            ["nvfp4"],
            ["float8_block"],
            ["int8_row"],
        ),
    ):
        settings = [*(f"scheme={name}" for name in schemes), "axis=1", "scale_rounding=floor"]
        cases = _select(ops=["quantize"], dtypes=["bf16"], shapes=[size], settings=settings)
        ratios, x = _ratios(cases, ["torchao"]), lk.case_input(cases[0].id)
        beside = [[r.speedup for r in ratios if r.case.threads == n] for n in ("1", "all")]
        # Our cast to the same format is a copy, on as many threads.
        copies = partial(np.copy, x.view("u2")), partial(lk.cast, x, x.dtype)
        calls = [*copies, *(partial(lk.quantize, x, name) for name in schemes)]
        shares = [min(t[:2]) / max(t[2:]) for t in _on_threads(calls, 2**24 // x.size)]
        cells = [f"{min(own):.0f}×" if own else "" for own in beside] + [
            f"{s:.2f}×" for s in shares
        ]
        yield f"| {', '.join(schemes)}, {size} | {' | '.join(cells)} |"


def stochastic_rounding() -> Iterator[str]:
    import numpy as np

    import lowp_kernels as lk

    yield f"| time over nearest-even | {' | '.join(f'{size} | on all threads' for size in SIZES)} |"
    yield "|---|---|---|---|---|"
    targets = "bfloat16", "float16", "float8_e4m3fn", "float4_e2m1fn"
    for source, target in (
        *product(["float32"], targets),
        ("bfloat16", targets[2]),
        ("float64", "float32"),
    ):
        cells = []
        for side in (1024, 4096):
            x = np.random.default_rng(0).standard_normal((side, side)).astype(source)
            nearest = partial(lk.cast, x, target)
            calls = nearest, partial(nearest, rounding="stochastic", seed=1)
            cells += [f"{b / a:.2f}×" for a, b in _on_threads(calls, 2**24 // x.size)]
        yield f"| {source} to {target} | {' | '.join(cells)} |"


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
    every = [speed, overhead, hard_data, resampling, hard_images, page_faults]
    every += [math_functions, first_call, layers, products, quantization, stochastic_rounding]
    tables = {table.__name__: table for table in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, action="append", help="default: all")
    for name in parser.parse_args().table or tables:
        for line in tables[name]():
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
