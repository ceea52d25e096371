"""Fail a call of the `lowp` fixture that has no bound, if its result is plainly wrong."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from lowp_kernels.accuracy.exact import Exact
from lowp_kernels.accuracy.gross import gross_fault
from lowp_kernels.api.error import pair_results
from lowp_kernels.numbers import devices
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import Array
from lowp_kernels.numbers.trees import copy_of, float_format, leaves, map_leaves

_MOVED_RUNS = 4
"""One run may move a lone sum by next to nothing. Four all but never do."""


def _moved(random: np.random.Generator, x: Any) -> Any:
    """Copy an array, with each float moved up or down by about one ULP."""
    if not (fmt := float_format(x)):
        return copy_of(x)
    values = as_numpy(x, "input")
    factors = 1 + random.choice([-1, 1], values.shape) * 2.0 ** (1 - fmt.precision)
    return devices.like(np.asarray(values.astype(np.float64) * factors).astype(values.dtype), x)


def fail_if_plainly_wrong(
    pairs: Mapping[str, tuple[Array, Exact]],
    exact: object,
    function: Callable[..., object],
    inputs: Callable[[], tuple[Any, Any]],
) -> None:
    """Raise AssertionError if a result is plainly wrong. `inputs` gives the args and the kwargs."""
    __tracebackhide__ = True

    @cache
    def run(seed: int | None) -> dict[str, Array]:
        convert = copy_of if seed is None else partial(_moved, np.random.default_rng(seed))
        args, kwargs = map_leaves(convert, inputs())
        results = pair_results(function(*args, **kwargs), exact)[0]
        return {name: array.astype(np.float64) for name, (array, _) in results.items()}

    def noise(name: str) -> float | None:
        def distance(seed: int | None) -> float:
            gaps = np.abs(run(seed)[name] - pairs[name][0].astype(np.float64))
            return float(np.max(gaps, where=np.isfinite(gaps), initial=0))

        if not any(float_format(x) for _, x in leaves(inputs(), "")):
            return None
        try:
            moved_by = max(map(distance, range(_MOVED_RUNS)))
            # A result that moves about as far by itself, as unwritten memory does, has no excuse.
            return moved_by if distance(None) < moved_by / 2 else 0.0
        except Exception:  # The function may refuse inputs that were moved.
            return None

    for name, (array, expected) in pairs.items():
        if fault := gross_fault(array, expected, partial(noise, name)):
            raise AssertionError(
                f"{f'result {name}' if name else 'the result'} is plainly wrong: {fault}. "
                "If that much error is meant, allow it with max_ulp= or scaled_ulp=."
            )
