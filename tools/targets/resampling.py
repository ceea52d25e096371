"""The speed tables of interpolation."""

import resource
import statistics
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.nn import functional

import lowp_kernels as lk
from lowp_backends.fast_image_resize import prepare
from lowp_kernels.cases.case import Case
from lowp_kernels.cases.inputs import make_input
from lowp_kernels.ops.interpolate.cases import DOUBLED
from tools.targets.timing import in_turns

_Shape = tuple[int, ...]
_Call = Callable[[], object]

_HEADER = """| geometric mean (slowest) | peer | one thread | of a copy | all threads | of a copy |
|---|---|---|---|---|---|"""
_DOUBLED_ELSEWHERE = {
    "nearest": (4, 6, 171, 263),
    "linear": (5, 131, 347),
    "bilinear": (2, 7, 157, 229),
    "trilinear": (2, 4, 5, 61, 83),
    "bicubic": (2, 4, 149, 251),
}
_PHOTOS = {
    "": [((1080, 1920), (224, 224)), ((375, 500), (224, 224))],
    ", other sizes": [((853, 1280), (299, 331)), ((427, 640), (299, 331))],
}
"""The sizes before and after, by the end of a row's title."""
_SMOOTH_MODES = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
"""The modes that are timed on odd sizes, with OpenCV's number for each."""


class _Race(NamedTuple):
    """One resampling: our call, a copy of its larger side, and the peers' calls by name."""

    ours: _Call
    copy: _Call
    peers: dict[str, _Call]


def _images(shape: _Shape, dtype: str, channels_last: bool) -> tuple[np.ndarray, torch.Tensor]:
    """Draw random images, and return them as an array and as a tensor in the same memory."""
    rng = np.random.default_rng(0)
    stored = (shape[0], *shape[2:], shape[1]) if channels_last else shape
    x: np.ndarray
    if dtype == "uint8":
        x = rng.integers(0, 256, stored, np.uint8)
    else:
        x = rng.standard_normal(stored, np.float32).astype(dtype)
    tensor = torch.from_numpy(x.view(np.uint8)).view(getattr(torch, dtype))
    return (np.moveaxis(x, -1, 1), tensor.movedim(-1, 1)) if channels_last else (x, tensor)


def _copy_of(*sides: torch.Tensor) -> _Call:
    larger = max(sides, key=torch.numel)
    return partial(torch.empty_like(larger).copy_, larger)


def _forward(shape: _Shape, dtype: str, channels_last: bool, **options: Any) -> _Race:
    x, tensor = _images(shape, dtype, channels_last)
    peer = partial(functional.interpolate, tensor, **options)
    ours = partial(lk.interpolate, x, **options, backend="cpp")
    return _Race(ours, _copy_of(tensor, peer()), {"torch": peer})


def _both_ways(shape: _Shape, channels_last: bool, size: _Shape, mode: str) -> list[_Race]:
    """Return the bfloat16 forward pass and its backward pass."""
    grad, tensor = _images((*shape[:2], *size), "bfloat16", channels_last)
    kernel = getattr(torch.ops.aten, f"upsample_{mode}{len(size)}d_backward")
    peer = partial(kernel, tensor, size, shape, *([] if mode == "nearest" else [False]))
    ours = partial(lk.interpolate_backward, grad, shape, mode=mode, backend="cpp")
    backward = _Race(ours, _copy_of(tensor, peer()), {"torch": peer})
    return [_forward(shape, "bfloat16", channels_last, size=size, mode=mode), backward]


def _photo(before: _Shape, size: _Shape, mode: str, antialias: bool) -> _Race:
    race = _forward((1, 3, *before), "uint8", True, size=size, mode=mode, antialias=antialias)
    pixels = _images((1, 3, *before), "uint8", True)[0][0].transpose(1, 2, 0)
    if antialias:
        # Its resize is timed alone, without the copies to and from its own images.
        race.peers["fast_image_resize"] = prepare(pixels, size, mode)
    else:
        flag = _SMOOTH_MODES[mode]
        race.peers["OpenCV"] = partial(cv2.resize, pixels, size[::-1], interpolation=flag)
    return race


def _least_time(call: _Call) -> float:
    """Call twice, and on for about 10 ms, and return the least time."""
    first = timeit.timeit(call, number=1)
    return min(first, *timeit.repeat(call, number=1, repeat=1 + int(0.01 / first)))


def _row(title: str, races: Sequence[_Race]) -> str:
    """Time the races, and compare each of our calls with its quickest peer and with its copy."""
    cells = [title, ", ".join(races[0].peers)]
    for threads in (1, None):
        lk.set_num_threads(threads)
        torch.set_num_threads(lk.get_num_threads())
        cv2.setNumThreads(lk.get_num_threads())
        speedups, shares = [], []
        for race in races:
            # Ours runs before and after the others, and the mean of the two counts.
            calls = race.ours, race.copy, *race.peers.values(), race.ours
            before, copy, *peers, after = map(_least_time, calls)
            ours = (before + after) / 2
            speedups.append(min(peers) / ours)
            shares.append(copy / ours)
        cells.append(f"{statistics.geometric_mean(speedups):.2f}× ({min(speedups):.2f}×)")
        cells.append(f"{statistics.geometric_mean(shares):.0%}")
    return f"| {' | '.join(cells)} |"


def doubling() -> Iterator[str]:
    """Compare bfloat16 interpolation to twice the size, and its backward pass, with torch."""
    yield _HEADER
    for title, shapes in (("×2", DOUBLED), ("×2, other sizes", _DOUBLED_ELSEWHERE)):
        races = []
        for (mode, shape), channels_last in product(shapes.items(), (False, True)):
            if len(shape) > 3 or not channels_last:
                races += _both_ways(shape, channels_last, tuple(2 * n for n in shape[2:]), mode)
        yield _row(title, races)


def odd_ratios() -> Iterator[str]:
    """Compare bfloat16 interpolation by no simple ratio with torch."""
    yield _HEADER
    races = []
    for last, size, mode in product((False, True), ((777, 1001), (333, 401)), _SMOOTH_MODES):
        races += _both_ways((1, 3, 540, 540), last, size, mode)
    yield _row("3 channels, forward and backward", races)
    for mode in _SMOOTH_MODES:
        races = [
            _forward((1, channels, 240, 240), "bfloat16", True, size=size, mode=mode)
            for channels, size in product((4, 8, 13, 19), ((377, 401), (133, 201)))
        ]
        yield _row(f"4 to 19 channels, {mode}", races)


def photos() -> Iterator[str]:
    """Compare shrinking channels-last uint8 with torch, OpenCV and fast_image_resize."""
    yield _HEADER
    for antialias, (suffix, sizes) in product((False, True), _PHOTOS.items()):
        races = [_photo(*pair, mode, antialias) for pair, mode in product(sizes, _SMOOTH_MODES)]
        yield _row(("antialiased" if antialias else "plain") + suffix, races)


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
