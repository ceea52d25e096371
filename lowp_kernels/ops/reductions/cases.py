"""The catalogue's reductions. docs/compare.md describes each kind of input.

Naming an op adds its extra cases to the default ones. `inputs=None` means all usual kinds of input.
"""

from collections.abc import Iterator

from lowp_kernels.numbers.formats import FLOATS
from lowp_kernels.ops.op import BOTH_LAYOUTS, ONE_AND_ALL, Entry

_SMALL = (257, 300)
_MEDIUM = (1024, 1024)
_LARGE = (4096, 4096)
_IMAGES = (16, 64, 32, 32)
_COMMON = ("bfloat16", "float16", "float32")


def default_cases(op: str) -> Iterator[Entry]:
    if op != "sum_of_squares":
        yield Entry("bfloat16", _IMAGES, {"axis": (2, 3)}).in_every_configuration()
    if op == "sum":
        for dtype in _COMMON:
            for axis in (None, 0, 1):
                yield Entry(dtype, _MEDIUM, {"axis": axis}, threads=ONE_AND_ALL)
        yield Entry("bfloat16", _LARGE, threads=("all",))
        yield Entry("float64", _MEDIUM, {"axis": 1})
        yield Entry("float8_e4m3fn", _MEDIUM, {"dtype": "float32"})
        yield Entry("bfloat16", _SMALL, {"axis": 1}, ("remainder", "midpoints", "special"))
        yield Entry("bfloat16", (16, 4096), {"axis": 1}, ("one_sign",))
        yield Entry("float16", _MEDIUM, inputs=("cancelling",), threads=("all",))
        yield Entry("float32", _SMALL, {"axis": 0}, ("one_sign", "wide"))
    elif op == "mean":
        # Down a long column of equal values, the roundings of a running sum do not cancel.
        yield Entry("float32", (2**19, 2), {"axis": 0}, ("constant",))
        yield Entry("float16", _SMALL, {"axis": 1}, ("offset",))
    elif op == "sum_of_squares":
        yield Entry("bfloat16", _MEDIUM, {"axis": 1}, threads=ONE_AND_ALL)
        yield Entry("float16", _IMAGES, {"axis": (0, 2, 3)}).in_every_configuration()
        yield Entry("float32", _SMALL, {"axis": 1})
    else:
        yield Entry("bfloat16", _MEDIUM, {"axis": 1})
        yield Entry("float32", _MEDIUM, inputs=("normal", "constant"))
        yield Entry("float32", _SMALL, {"axis": 1}, ("wide", "subnormal"))


def extra_cases(op: str) -> Iterator[Entry]:
    for dtype in FLOATS:
        for axis in (None, 0, 1):
            yield Entry(dtype, _MEDIUM, {"axis": axis}, threads=ONE_AND_ALL)
            if op == "sum" and dtype in _COMMON:
                yield Entry(dtype, _LARGE, {"axis": axis}, threads=ONE_AND_ALL)
        for axis in (0, 1):
            yield Entry(dtype, _SMALL, {"axis": axis}, inputs=None)
        # Rows of one element, and rows around 64, a multiple of the usual vector widths.
        for length in (1, 64, 65):
            yield Entry(dtype, (257, length), {"axis": 1})
        yield Entry(dtype, _IMAGES, {"axis": (2, 3)}, layouts=BOTH_LAYOUTS)
