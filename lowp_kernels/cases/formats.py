"""Find cases for a kernel in a format that its op's default cases may lack.

The *default* cases are the part of a catalogue that runs when no op is named. The two thresholds
below are rough choices.
"""

import math
from contextlib import suppress
from dataclasses import replace

from lowp_kernels.cases.case import Case
from lowp_kernels.cases.selection import Choice, expand, select_cases
from lowp_kernels.ops import find_op

_ENOUGH_RESULTS = 32  # With fewer elements in its result, a wrong kernel may be right by chance.
_HANDY_SIZES = range(2**13, 2**17)  # They fill vector loops, and the reference is still quick.


def _plainest_first(case: Case) -> tuple[bool | int, ...]:
    """Give a sort key that puts first the most ordinary case that can still show a fault."""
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
    """List the op's default cases converted to this format, and then all its cases in the format.

    The second list includes the first, and has the most ordinary cases first.
    """
    definition = find_op(op)
    defaults = []
    for entry in definition.default_cases():
        with suppress(TypeError, ValueError):  # Its options may not go with this format.
            defaults += expand([(definition, replace(entry, dtype=dtype))], Choice())
    every = list(defaults)
    with suppress(ValueError):  # The catalogue has none in a format of the user's.
        every += select_cases(Choice(ops=[op], dtypes=[dtype]))
    return list(dict.fromkeys(defaults)), sorted(dict.fromkeys(every), key=_plainest_first)
