"""The cases that every elementwise function has, beside those in its record."""

from collections.abc import Iterator

from lowp_kernels.numbers.formats import FLOATS
from lowp_kernels.ops.elementwise.functions import IMAGES, MEDIUM, SMALL, Function
from lowp_kernels.ops.op import BOTH_LAYOUTS, ONE_AND_ALL, Entry, in_every_configuration

_FEW_IMAGES = (4, 64, 32, 32)


def selection(function: Function) -> Iterator[Entry]:
    """List the cases that run when no op is named."""
    yield from function.selection
    yield in_every_configuration(function.selection[0].dtype, _FEW_IMAGES)


def catalogue(function: Function) -> Iterator[Entry]:
    """List the cases that naming the op adds."""
    for dtype in FLOATS:
        # In float64 every element of the reference is a call to MPFR.
        yield Entry(dtype, SMALL if dtype == "float64" else MEDIUM, threads=ONE_AND_ALL)
        yield Entry(dtype, SMALL, inputs=None)
    for length in (1, 64, 65):
        yield Entry("float32", (length,), inputs=("constant",))
    yield in_every_configuration("bfloat16", IMAGES)
    for name in function.operands[1:]:
        for shape in ((), MEDIUM[1:], (MEDIUM[0], 1)):
            yield Entry("float32", MEDIUM, {f"{name}.shape": shape})
        yield Entry("bfloat16", IMAGES, {f"{name}.shape": (64, 1, 1)}, layouts=BOTH_LAYOUTS)
