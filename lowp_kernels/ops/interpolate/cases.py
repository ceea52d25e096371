"""The catalogue's cases for interpolation and its transpose, which is its backward pass.

Naming an op adds its extra cases to the default ones. `inputs=None` means all usual kinds of input.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from lowp_kernels.ops.op import BOTH_LAYOUTS, IMAGE_FORMATS, ONE_AND_ALL, Entry

DOUBLED = {
    "nearest": (10, 3, 200, 200),
    "linear": (3, 200, 200),
    "bilinear": (3, 5, 200, 200),
    "trilinear": (3, 3, 3, 100, 100),
    "bicubic": (3, 3, 200, 200),
}
"""For each mode, the shape on which doubling the size is measured."""
_PHOTOS = ((1, 3, 1080, 1920), (1, 3, 375, 500))


def _doubled() -> Iterator[Entry]:
    for mode, shape in DOUBLED.items():
        layouts = BOTH_LAYOUTS if len(shape) > 3 else ("contiguous",)
        options = {"mode": mode, "scale_factor": 2}
        yield Entry("bfloat16", shape, options, layouts=layouts, threads=ONE_AND_ALL)


def _odd_sizes() -> Iterator[Entry]:
    """Enlarge and shrink by ratios whose weights are not short binary fractions."""
    for mode, size in product(("bilinear", "bicubic"), ((777, 1001), (333, 401))):
        options = {"mode": mode, "size": size}
        yield Entry("bfloat16", (1, 3, 540, 540), options).in_every_configuration()


def _every_kind(dtypes: tuple[str, ...]) -> Iterator[Entry]:
    """Yield small cases: bicubic and bilinear on every usual kind of input, the rest on one."""
    for dtype in dtypes:
        yield Entry(dtype, (1, 2, 9, 300), {"mode": "bicubic", "size": (13, 65)}, inputs=None)
        yield Entry(dtype, (1, 2, 9, 65), {"mode": "bilinear", "scale_factor": 2}, inputs=None)
        for mode in ("nearest", "nearest-exact", "area"):
            yield Entry(dtype, (1, 2, 14, 300), {"mode": mode, "size": (23, 64)})
        yield Entry(dtype, (1, 2, 5, 2), {"mode": "bilinear", "size": (3, 1), "antialias": True})


def _transposed(entry: Entry) -> Entry:
    """Make the backward case of a forward one."""
    assert entry.shape
    options = dict(entry.options)
    factor = options.pop("scale_factor", None)
    size = options.pop("size", None) or [n * factor for n in entry.shape[2:]]
    options["input_size"] = entry.shape
    return replace(entry, shape=(*entry.shape[:2], *size), options=options)


def forward_default_cases() -> Iterator[Entry]:
    for entry in _doubled():
        if entry.options["mode"] == "nearest":
            yield replace(entry, threads=("1",), layouts=("contiguous",))
        elif entry.options["mode"] in ("bilinear", "bicubic"):
            yield entry
    yield Entry("bfloat16", (1, 1, 540, 540), {"mode": "bilinear", "size": (777, 1001)})
    corners = {"mode": "bilinear", "size": (2, 2), "align_corners": True}
    yield Entry("bfloat16", (1, 10, 540, 540), corners)
    options = {"mode": "bicubic", "size": (224, 224), "antialias": True}
    yield Entry("uint8", _PHOTOS[1], options, layouts=("channels_last",), threads=ONE_AND_ALL)
    yield Entry("uint8", (1, 1, 8, 8), {"mode": "bicubic", "size": (29, 29)}, ("checker",))


def forward_extra_cases() -> Iterator[Entry]:
    yield from (*_doubled(), *_odd_sizes(), *_every_kind((*IMAGE_FORMATS, "uint8")))
    for shape, mode, antialias in product(_PHOTOS, ("bilinear", "bicubic"), (False, True)):
        options = {"mode": mode, "size": (224, 224), "antialias": antialias}
        yield Entry("uint8", shape, options).in_every_configuration()
    options = {"mode": "bilinear", "scale_factor": 2}
    yield Entry("bfloat16", (1, 64, 64, 64), options).in_every_configuration()
    for dtype in ("float16", "float32"):
        yield Entry(dtype, DOUBLED["bilinear"], options, layouts=BOTH_LAYOUTS)


def backward_default_cases() -> Iterator[Entry]:
    for mode in ("nearest", "area"):
        # Each element of this gradient is a long sum, of 32 * 32 terms.
        yield _transposed(Entry("bfloat16", (1, 3, 20, 20), {"mode": mode, "scale_factor": 32}))
    options = {"mode": "bilinear", "scale_factor": 2}
    yield _transposed(Entry("bfloat16", (1, 5, 200, 200), options).in_every_configuration())


def backward_extra_cases() -> Iterator[Entry]:
    yield from map(_transposed, (*_doubled(), *_odd_sizes(), *_every_kind(IMAGE_FORMATS)))
    for mode in ("nearest", "bilinear", "bicubic", "area"):
        options = {"mode": mode, "scale_factor": 32}
        yield _transposed(Entry("bfloat16", (1, 3, 20, 20), options, ("normal", "constant")))
