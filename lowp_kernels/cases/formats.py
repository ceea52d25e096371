"""Find cases for a kernel in a format that its op's default cases may lack."""

import math
from contextlib import suppress
from dataclasses import replace

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.selection import Choice, expand, select_cases
from lowp_kernels.ops import find_op

_ENOUGH_RESULTS = 32  # With fewer elements in its result, a wrong kernel may be right by chance.
_HANDY_SIZES = range(2**13, 2**17)  # They fill vector loops, and the reference is still quick.


def _plainest_first(case: Case) -> tuple[bool | int, ...]:
    elements = math.prod(case.shape)
    *_, result_elements = case.sizes
    return (
        result_elements < _ENOUGH_RESULTS,
        elements not in _HANDY_SIZES,
        (case.threads, case.layout) != ("1", "contiguous"),
        case.input != "normal",
        max(elements, _HANDY_SIZES.start),
    )


def cases_in_format(op: str, dtype: str) -> tuple[list[Case], list[Case]]:
    """List the op's default cases recast to this format, and all its cases, plainest first."""
    definition = find_op(op)
    defaults = []
    for entry in definition.default_cases():
        with suppress(TypeError, ValueError):  # Its options may not go with this format.
            defaults += expand([(definition, replace(entry, dtype=dtype))], Choice())
    every = list(defaults)
    with suppress(ValueError):  # The catalogue has none in a format of the user's.
        every += select_cases(Choice(ops=[op], dtypes=[dtype]))
    return list(dict.fromkeys(defaults)), sorted(dict.fromkeys(every), key=_plainest_first)
