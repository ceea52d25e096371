"""A record's `detail`: its worst element, and how the error of that result is distributed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowp_kernels.accuracy.distribution import ErrorDistribution
from lowp_kernels.accuracy.error import UlpError, measure_error
from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.numbers.formats import Array
from lowp_kernels.records.lowp_format import worst_as_json

Detail = dict[str, Any] | None


def _measure(result: Array, exact: Exact) -> tuple[UlpError, Detail]:
    distribution = ErrorDistribution(exact.shape)
    error, worst = measure_error(result, exact, distribution.watch)
    if worst is None:
        return error, None
    index = list(map(int, np.unravel_index(worst.position, exact.shape)))
    return error, {"index": index, **worst_as_json(worst), **distribution.as_json()}


def measure_results(
    names: Sequence[str], results: Sequence[Array], exact: Sequence[Exact]
) -> tuple[Sequence[UlpError], Detail]:
    """The error of each, and the detail of the worst."""
    errors, details = zip(*map(_measure, results, exact), strict=True)
    ranks = [(x.misrounded > 0, x.max_ulp, x.worst_index is not None) for x in errors]
    worst = ranks.index(max(ranks))
    name = {"result": names[worst]} if len(names) > 1 else {}
    return errors, details[worst] and details[worst] | name
