"""Cases made large enough to fill a GPU."""

import math
from collections.abc import Iterable
from contextlib import suppress

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import FILE
from lowp_kernels.support.status import warn

_ELEMENTS, _MOST_FOR_A_PRODUCT = 1 << 24, 16
"""A GPU runs up to 300,000 threads at once. A product has far more work than elements."""


def _enlarged(case: Case) -> Case | None:
    """Along its first axis, as is every shape among its options that shares that axis if it can."""
    factor = -(-_ELEMENTS // max(math.prod(case.shape), case.sizes[2], 1))
    if case.call.combined_axes and sum(len(x.shape) > 1 for x in case.operands) > 1:
        factor = min(factor, _MOST_FOR_A_PRODUCT)
    shape = case.shape[0] * factor, *case.shape[1:]
    shared = {
        name: (shape[0], *x[1:])
        for name, x in case.options.items()
        if isinstance(x, tuple) and len(x) == len(shape) and x[0] == case.shape[0]
    }
    for options in ({**case.options, **shared}, case.options):
        with suppress(TypeError, ValueError):
            return Case.create(case.op, case.dtype, shape, options, case.input, case.layout, "1")
    return None


def filling_a_gpu(cases: Iterable[Case]) -> list[Case]:
    """Those with a file as an input, and those with no axes, keep their size."""
    found = []
    for case in cases:
        is_fixed = not case.shape or any(x.input.startswith(FILE) for x in case.operands)
        if not (large := case if is_fixed else _enlarged(case)):
            warn(f"{case.id} keeps its size, as its operands do not grow along one axis")
        found.append(large or case)
    return list(dict.fromkeys(found))
