"""The cuda backend beside a plain copy and beside torch on the same GPU, for `make gpu`.

The arrays are too large for the reference, so each result is held to cpp's bits instead.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from . import UNARY

# asv imports every file here, so the package is imported late.


def _measure(op: str, x: Any, **options: Any) -> tuple[float, float | None]:
    """Our share of a copy's bandwidth, and torch's time over ours if it has the op."""
    import lowp_kernels as lk
    from lowp_kernels.measure.gpu import gpu_for
    from lowp_kernels.ops import OPS
    from lowp_kernels.plugin._discovery import load
    from lowp_kernels.plugin._kernel import BoundKernel

    call, expected = OPS[op].bind([(x.dtype, x.shape)], **options), getattr(lk, op)(x, **options)
    traffic, seconds = x.nbytes + expected.nbytes, {}
    for name in ("torch-cuda", "cuda"):
        try:
            backend = load(name)
            kernel = BoundKernel(backend, OPS[op], call, None)
        except (lk.UnavailableError, lk.UnsupportedError):
            if name == "cuda":
                raise
            continue
        gpu, run = gpu_for(backend), partial(kernel.function, kernel.argument(x))
        assert gpu
        seconds[name] = statistics.median([gpu.time(run)[0] for _ in range(24)][3:])
    assert gpu
    assert kernel.outputs(run())[0].tobytes() == expected.tobytes(), (op, options)
    share = traffic / seconds["cuda"] / (gpu.copy_bandwidth(traffic) or float("nan"))
    return share, seconds["torch-cuda"] / seconds["cuda"] if len(seconds) > 1 else None


def _line(title: str, found: list[tuple[float, float | None]]) -> str:
    shares, ratios = [share for share, _ in found], [ratio for _, ratio in found if ratio]
    beside = f"{statistics.geometric_mean(ratios):.2f}× ({min(ratios):.2f}×)" if ratios else ""
    return f"| {title} | {statistics.geometric_mean(shares):.0%} ({min(shares):.0%}) | {beside} |"


def tables(side: int, batch: int) -> Iterator[str]:
    import numpy as np

    import lowp_kernels as lk
    from lowp_kernels.cases.inputs import lay_out
    from lowp_kernels.cases.selection import Choice, select_cases
    from lowp_kernels.ops.interpolate.cases import DOUBLED

    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x = normal((side, side))
    halves = [lk.cast(x, name) for name in ("bfloat16", "float16")]
    yield "| geometric mean (slowest) | % of bandwidth | vs torch |\n|---|---|---|"
    targets = "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"
    yield _line("casts from float32", [_measure("cast", x, dtype=name) for name in targets])
    sums = product([*halves, x], (None, 0, 1))
    yield _line("sums", [_measure("sum", data, axis=axis) for data, axis in sums])
    yield _line(
        "16-bit math",
        [_measure(op, abs(h) if op in ("log", "sqrt") else h) for op, h in product(UNARY, halves)],
    )
    for op in ("interpolate", "interpolate_backward"):
        found = []
        for case in select_cases(Choice([op], ["bf16"], inputs=["normal"], threads=["1"])):
            options = dict(case.options)
            if options.get("input_size", case.shape) == DOUBLED.get(options.get("mode", "nearest")):
                shape = case.shape[0] * batch, *case.shape[1:]
                if "input_size" in options:
                    options["input_size"] = shape[0], *options["input_size"][1:]
                images = lay_out(lk.cast(normal(shape), "bfloat16"), case.layout)
                found.append(_measure(op, images, **options))
        yield _line(f"`{op}` ×2, {batch} times the batch", found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1 << 14, help="of the square arrays")
    parser.add_argument("--batch", type=int, default=64, help="times that of the CPU's table")
    chosen = parser.parse_args()
    for line in tables(chosen.side, chosen.batch):
        print(line, flush=True)


if __name__ == "__main__":
    main()
