"""Cases for a kernel whose format the default cases of its op may lack."""

import math
from contextlib import suppress
from dataclasses import replace

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.selection import Choice, expand, select_cases
from lowp_kernels.ops import find_op

_ENOUGH_RESULTS = 32
"""The fewest results for a case: with fewer, a wrong kernel may be right by chance."""
_HANDY_SIZES = range(2**13, 2**17)
"""Elements enough to fill vector loops, and few enough for a quick reference."""


def _plainest_first(case: Case) -> tuple[bool | int, ...]:
    elements = math.prod(case.shape)
    return (
        case.sizes[2] < _ENOUGH_RESULTS,
        elements not in _HANDY_SIZES,
        (case.threads, case.layout) != ("1", "contiguous"),
        case.input != "normal",
        max(elements, _HANDY_SIZES.start),
    )


def cases_in_format(op: str, dtype: str) -> tuple[list[Case], list[Case]]:
    """List the op's default cases with this format in place of their own, and all its cases in it.

    The second list is for picking one: the small cases on normal data come first.
    """
    definition, defaults = find_op(op), []
    for entry in definition.default_cases():
        with suppress(TypeError, ValueError):  # Its options may not go with this format.
            defaults += expand([(definition, replace(entry, dtype=dtype))], Choice())
    every = list(defaults)
    with suppress(ValueError):  # The catalogue has none in a format of the user's.
        every += select_cases(Choice(ops=[op], dtypes=[dtype]))
    return list(dict.fromkeys(defaults)), sorted(dict.fromkeys(every), key=_plainest_first)
