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
from lowp_kernels.numbers.formats import Array, Format
from lowp_kernels.numbers.trees import copy_of, float_format, leaves, map_leaves

_MOVED_RUNS = 4
"""One run may move a lone sum by next to nothing. Four all but never do."""
_MOVE_ULPS = 64
"""A move of one ULP would measure a faulty kernel's own jumps. So we move far, and divide."""
_LARGEST_MOVE = 1 / 8
"""As a share of each input. Beyond it, few functions are still near linear."""


def _epsilon(fmt: Format) -> float:
    return 2.0 ** (1 - fmt.precision)


def _peak(x: Array) -> float:
    sizes = np.abs(x.astype(np.float64))
    return float(np.max(sizes, where=np.isfinite(sizes), initial=0))


def _size_of_move(inputs: object, exact: Exact) -> tuple[float, float] | None:
    """Give how many ULPs to move the inputs by, and the result's noise per unit that it moves.

    It is None if the inputs hold no floats.
    """
    floats = [(x, fmt) for _, x in leaves(inputs, "") if (fmt := float_format(x))]
    if not floats:
        return None
    epsilon = max(_epsilon(fmt) for _, fmt in floats)
    peak = max(_peak(as_numpy(x, "input")) for x, _ in floats)
    # A residual is zero for any input. It moves by its rounding alone, however far they move.
    is_residual = _peak(exact.rounded) < epsilon * peak
    ulps = max(1, min(_MOVE_ULPS, _LARGEST_MOVE / epsilon))
    return ulps, 1 if is_residual else 1 / ulps


def _moved(random: np.random.Generator, ulps: float, x: Any) -> Any:
    """Copy an array, with each float moved up or down by about so many ULPs."""
    if not (fmt := float_format(x)):
        return copy_of(x)
    values = as_numpy(x, "input")
    factors = 1 + random.choice([-ulps, ulps], values.shape) * _epsilon(fmt)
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
    def run(seed: int | None, ulps: float) -> dict[str, Array]:
        convert = copy_of if seed is None else partial(_moved, np.random.default_rng(seed), ulps)
        args, kwargs = map_leaves(convert, inputs())
        results = pair_results(function(*args, **kwargs), exact)[0]
        return {name: array.astype(np.float64) for name, (array, _) in results.items()}

    def noise(name: str) -> float | None:
        if not (move := _size_of_move(inputs(), pairs[name][1])):
            return None
        ulps, share = move

        def distance(seed: int | None) -> float:
            return _peak(run(seed, ulps)[name] - pairs[name][0].astype(np.float64))

        try:
            moved_by = max(map(distance, range(_MOVED_RUNS)))
            # A result that moves about as far by itself, as unwritten memory does, has no excuse.
            return moved_by * share if distance(None) < moved_by / 2 else 0.0
        except Exception:  # The function may refuse inputs that were moved.
            return None

    for name, (array, expected) in pairs.items():
        if fault := gross_fault(array, expected, partial(noise, name)):
            raise AssertionError(
                f"{f'result {name}' if name else 'the result'} is plainly wrong: {fault}. "
                "If that much error is meant, allow it with max_ulp= or scaled_ulp=."
            )
