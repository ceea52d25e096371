"""Enlarge cases until they fill a GPU, for `lowp compare --fill-gpu`."""

import math
from collections.abc import Iterable
from contextlib import suppress

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.label import FILE
from lowp_kernels.support.status import warn

_ELEMENTS = 1 << 24  # A rough choice: about 50 for each of the 300,000 threads of a large GPU.
_MOST_FOR_A_PRODUCT = 16  # A matrix product has far more work than elements, and so grows less.


def _enlarged(case: Case) -> Case:
    """Lengthen the case's first axis, and that of each option that is a shape starting alike.

    If the op refuses the longer options, they stay as they were. The new case has one CPU thread.
    """
    if not case.shape or any(x.input.startswith(FILE) for x in case.operands):
        return case
    # A backward op's `dx` is as large as x, and its `dweight` does not grow.
    result_elements = 0 if case.definition.steps else case.sizes[2]
    factor = math.ceil(_ELEMENTS / max(math.prod(case.shape), result_elements, 1))
    # An op that sums along an axis, and has two operands of several axes, is taken for a product,
    # unless it is a backward op.
    matrices = sum(len(x.shape) > 1 for x in case.operands)
    if case.call.combined_axes and matrices > 1 and not case.definition.steps:
        factor = min(factor, _MOST_FOR_A_PRODUCT)
    shape = case.shape[0] * factor, *case.shape[1:]
    lengthened = {
        name: (shape[0], *x[1:])
        for name, x in case.options.items()
        if isinstance(x, tuple) and len(x) == len(shape) and x[0] == case.shape[0]
    }
    for options in ({**case.options, **lengthened}, case.options):
        with suppress(TypeError, ValueError):
            return Case.create(case.op, case.dtype, shape, options, case.input, case.layout, "1")
    warn(f"{case.id} keeps its size, as its operands do not grow along one axis")
    return case


def filling_a_gpu(cases: Iterable[Case]) -> list[Case]:
    """Enlarge the cases. Those with a file as an input, and those with no axes, keep their size."""
    return list(dict.fromkeys(map(_enlarged, cases)))
