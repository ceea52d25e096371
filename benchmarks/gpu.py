"""Time the cuda backend beside a plain copy and beside torch on the same GPU, for `make gpu`.

The arrays are too large for the reference, so each result must have the bits of cpp's instead.
"""

import argparse
import statistics
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from . import UNARY

# asv imports every file here, beside any commit's package and with no torch. So the functions
# import what they need when they run.


class Speed(NamedTuple):
    share: float
    """Our bandwidth over that of a copy."""
    speedup: float | None
    """torch's time over ours, if it has the op."""
    host_seconds: float
    megahertz: int | None
    is_throttled: bool


def _measure(op: str, x: Any, **options: Any) -> Speed:
    """Time one call on cuda and on torch-cuda, and require the bits of cpp."""
    import lowp_kernels as lk
    from lowp_kernels.measure.gpu import gpu_for
    from lowp_kernels.numbers.arrays import as_bits, as_numpy, as_tuple
    from lowp_kernels.ops import BUILT_IN
    from lowp_kernels.plugin._discovery import load
    from lowp_kernels.plugin._kernel import BoundKernel

    definition = BUILT_IN[op].without(tuple(BUILT_IN[op].optional))
    call, times = definition.bind([(x.dtype, x.shape)], **options), {}
    expected = as_tuple(lk.call(op, x, **options))
    for name in ("torch-cuda", "cuda"):
        try:
            backend = load(name)
            kernel = BoundKernel(backend, definition, call, None)
        except (lk.UnavailableError, lk.UnsupportedError):
            if name == "cuda":
                raise
            continue
        gpu, run = gpu_for(backend), partial(kernel.function, kernel.argument(x))
        assert gpu
        timings = [gpu.time(run)[:2] for _ in range(12)][2:]
        times[name] = [statistics.median(column) for column in zip(*timings, strict=True)]
    assert gpu
    (megahertz, causes), (seconds, on_host) = gpu.read_clock(), times["cuda"]
    for got, on_cpu in zip(as_tuple(run()), expected, strict=True):
        if not (as_bits(as_numpy(got, op)) == as_bits(on_cpu)).all():
            raise AssertionError(f"{op} of {x.dtype} with {options} does not have the bits of cpp")
    traffic = sum(one.nbytes for one in (x, *expected))
    share = traffic / seconds / (gpu.copy_bandwidth(traffic) or float("nan"))
    speedup = times["torch-cuda"][0] / seconds if len(times) > 1 else None
    return Speed(share, speedup, on_host, megahertz, bool(causes))


def _line(title: str, speeds: list[Speed]) -> str:
    shares, ratios = [x.share for x in speeds], [x.speedup for x in speeds if x.speedup]
    clock = min((x.megahertz for x in speeds if x.megahertz), default="unknown")
    cells = (
        f"{statistics.geometric_mean(shares):.0%} ({min(shares):.0%})",
        f"{statistics.geometric_mean(ratios):.2f}× ({min(ratios):.2f}×)" if ratios else "",
        f"{statistics.median(x.host_seconds for x in speeds) * 1e6:.0f} µs",
        f"{clock}, throttled: inconclusive" if any(x.is_throttled for x in speeds) else f"{clock}",
    )
    return f"| {title} | {' | '.join(cells)} |"


def tables(side: int, batch: int) -> Iterator[str]:
    import numpy as np

    import lowp_kernels as lk
    from lowp_kernels.cases.inputs import lay_out
    from lowp_kernels.cases.selection import Choice, select_cases
    from lowp_kernels.ops.interpolate.cases import DOUBLED

    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x = normal((side, side))
    halves = [lk.cast(x, name) for name in ("bfloat16", "float16")]
    yield "| geometric mean (slowest) | % of bandwidth | vs torch | on the host | MHz |"
    yield "|---|---|---|---|---|"
    targets = "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"
    yield _line("casts from float32", [_measure("cast", x, dtype=name) for name in targets])
    sums = product([*halves, x], (None, 0, 1))
    yield _line("sums", [_measure("sum", data, axis=axis) for data, axis in sums])
    yield _line(
        "16-bit math",
        [_measure(op, abs(h) if op in ("log", "sqrt") else h) for op, h in product(UNARY, halves)],
    )
    rows = [h.reshape(-1, side // 4) for h in halves]
    yield _line(
        "softmax and log_softmax",
        [_measure(op, h) for op, h in product(("softmax", "log_softmax"), rows)],
    )
    norms = product(("layer_norm", "rms_norm"), rows)
    yield _line(
        "layer and RMS norm", [_measure(op, h, normalized_shape=side // 4) for op, h in norms]
    )
    seeded = {"rounding": "stochastic", "seed": 1}
    yield _line(
        "stochastic casts", [_measure("cast", x, dtype=name, **seeded) for name in targets[::2]]
    )
    schemes = "mxfp8_e4m3", "mxfp4", "nvfp4"
    yield _line("quantization", [_measure("quantize", halves[0], scheme=name) for name in schemes])
    for op in ("interpolate", "interpolate_backward"):
        speeds = []
        for case in select_cases(Choice([op], ["bf16"], inputs=["normal"], threads=["1"])):
            options = dict(case.options)
            if options.get("input_size", case.shape) == DOUBLED.get(options.get("mode", "nearest")):
                shape = case.shape[0] * batch, *case.shape[1:]
                if "input_size" in options:
                    options["input_size"] = shape[0], *options["input_size"][1:]
                images = lay_out(lk.cast(normal(shape), "bfloat16"), case.layout)
                speeds.append(_measure(op, images, **options))
        yield _line(f"`{op}` ×2, {batch} times the batch", speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1 << 14, help="of the square arrays")
    parser.add_argument("--batch", type=int, default=64, help="times that of the CPU's table")
    chosen = parser.parse_args()
    for line in tables(chosen.side, chosen.batch):
        print(line, flush=True)


if __name__ == "__main__":
    main()
