"""The speed tables of interpolation."""

import resource
import timeit
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import lowp_kernels as lk
from lowp_backends.fast_image_resize import prepare
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from lowp_kernels.cases.selection import Choice, select_cases
from lowp_kernels.ops.interpolate.cases import DOUBLED
from tools.targets.timing import (
    BOTH_LAYOUTS,
    HEADER,
    Ratio,
    in_turns,
    measure_ratios,
    select,
    speedup_row,
    table_row,
)

_UINT8 = {False: "uint8", True: "uint8 antialiased"}  # A row's title, by the option `antialias`.


def resampling() -> Iterator[str]:
    """Compare interpolation with torch, OpenCV, Pillow and fast_image_resize."""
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
    ratios = measure_ratios(doubled)
    for mode in DOUBLED:
        chosen = [r for r in ratios if r.case.options.get("mode", "nearest") == mode]
        yield table_row(f"{mode} ×2", chosen)
    yield table_row("**all of these**", ratios)
    yield table_row("**the same on other sizes**", measure_ratios(list(_doubled_elsewhere())))
    ratios = measure_ratios(odd)
    for op in ("interpolate", "interpolate_backward"):
        yield table_row(f"no simple ratio, `{op}`", [r for r in ratios if r.case.op == op])
    yield speedup_row(
        "no simple ratio, 8 and 19 channels, channels_last",
        ops=["interpolate"],
        dtypes=["bf16"],
        shapes=["1x8x240x240", "1x19x240x240"],
        settings=["mode=bilinear", "mode=bicubic", "size=377x401", "size=133x201"],
        layouts=["channels_last"],
    )
    ratios = measure_ratios(photos, ("torch", "opencv", "pillow"))
    for peer, antialias in (("torch", False), ("opencv", False), ("torch", True), ("pillow", True)):
        for layout in BOTH_LAYOUTS:
            chosen = [r for r in ratios if (r.case.layout, r.peer) == (layout, peer)]
            chosen = [r for r in chosen if r.case.options.get("antialias", False) == antialias]
            yield table_row(f"{_UINT8[antialias]}, {layout}, beside {peer}", chosen)
    for peer, antialias in (("opencv", False), ("torch", True)):
        cases = select(
            ops=["interpolate"],
            dtypes=["uint8"],
            shapes=["1x3x853x1280", "1x3x427x640"],
            settings=["mode=bilinear", "mode=bicubic", "size=299x331", f"antialias={antialias:d}"],
            layouts=["channels_last"],
        )
        title = f"{_UINT8[antialias]}, channels_last, other sizes, beside {peer}"
        yield table_row(title, measure_ratios(cases, (peer,)))
    yield _beside_fast_image_resize([case for case in photos if case.options.get("antialias")])


def _doubled_elsewhere() -> Iterator[Case]:
    """Yield cases that double an image's size, on shapes that the catalogue lacks."""
    shapes = {"nearest": (4, 6, 171, 263), "linear": (5, 131, 347), "bilinear": (2, 7, 157, 229)}
    shapes |= {"trilinear": (2, 4, 5, 61, 83), "bicubic": (2, 4, 149, 251)}
    for (mode, shape), layout, threads in product(shapes.items(), BOTH_LAYOUTS, ("1", "all")):
        if len(shape) > 3 or layout == "contiguous":
            create = partial(Case.create, dtype="bfloat16", layout=layout, threads=threads)
            yield create("interpolate", shape=shape, options={"mode": mode, "scale_factor": 2})
            large = (*shape[:2], *(2 * n for n in shape[2:]))
            options = {"mode": mode, "input_size": shape}
            yield create("interpolate_backward", shape=large, options=options)


def _beside_fast_image_resize(cases: Sequence[Case]) -> str:
    """Time its resize alone, since as a backend it would also be charged for three copies."""
    lk.set_num_threads(1)
    ratios = []
    for case in cases:
        if (case.layout, case.threads) == ("channels_last", "1"):
            x, options = make_input(case, 0)[0], case.options
            peer_call = prepare(x[0].transpose(1, 2, 0), options["size"], options["mode"])
            peer, ours = in_turns(peer_call, partial(lk.interpolate, x, **options), number=3)
            ratios.append(Ratio(case, "fast_image_resize", peer / ours, None))
    lk.set_num_threads(None)
    return table_row("uint8 antialiased, channels_last, beside fast_image_resize", ratios)


def page_faults() -> Iterator[str]:
    """Show what the system charges for the fresh memory of large results."""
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
    """Show how much slower interpolation is, at worst, on images with many ties."""
    lk.set_num_threads(1)
    kinds = ("normal", "constant", "sparse", "checker", "offset", "wide")
    yield f"| time over normal data | {' | '.join(kinds[1:])} |\n{'|---' * len(kinds)}|"
    for dtype in ("bfloat16", "uint8"):
        ratios = []
        for mode, size in product(("bilinear", "bicubic"), ((1080, 1080), (777, 1001), (333, 401))):
            options: dict[str, Any] = {"mode": mode, "size": size}
            cases = [Case.create("interpolate", dtype, (1, 1, 540, 540), options, k) for k in kinds]
            calls = [partial(lk.interpolate, make_input(case, 0)[0], **options) for case in cases]
            normal, *others = in_turns(*calls, number=1)
            ratios.append([seconds / normal for seconds in others])
        yield f"| {dtype} | {' | '.join(f'{max(r):.1f}×' for r in zip(*ratios, strict=True))} |"

    photo = make_input(Case.create("interpolate", "uint8", (1, 3, 400, 530), {"size": 1}), 0)[0]
    crops = (photo[..., :h, :w].copy() for w in range(490, 511) for h in range(371, 381))
    resize = partial(lk.interpolate, size=224, mode="bilinear", antialias=True)
    unseen, same = iter(list(crops)), iter([photo[..., :375, :500].copy() for _ in range(210)])
    new, old = in_turns(lambda: resize(next(unseen)), lambda: resize(next(same)), number=10)
    yield f"\nA size never seen before takes {new / old:.2f}× the time of a repeated one."
    lk.set_num_threads(None)
