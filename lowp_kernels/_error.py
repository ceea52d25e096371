"""The public functions that measure error."""

from typing import Any

import numpy as np

from lowp_kernels.arrays import as_numpy
from lowp_kernels.formats import FORMATS, Array, dtype_name
from lowp_kernels.ops import find_op
from lowp_kernels.ops.error import ULP_TOLERANCE, UlpError, measure_error, worst_of
from lowp_kernels.ops.exact import Exact, exact_from_floats, exact_text
from lowp_kernels.ops.operands import in_order, operand_of, pair_of
from lowp_kernels.plugin._backend import read_promise
from lowp_kernels.support.fpenv import ieee_arithmetic


def reference(op: str, x: Any, /, *arguments: Any, **options: Any) -> Exact:
    """The real-number result of the op with these arguments, for `ulp_error`."""
    definition = find_op(op)
    rest = in_order(definition, arguments, options)
    if len(definition.operands) == 1:
        operands = [operand_of(definition, x)]
    else:
        operands = [*pair_of(definition, x, rest[0])]
        rest[0] = operands[1].shape
    call = definition.bind(operands[0].dtype, operands[0].shape, *rest)
    return definition.reference(call, *operands)


def _paired(result: Any, exact: Any) -> tuple[Array, Exact]:
    if isinstance(result, tuple):
        raise TypeError(
            "result must be one array, not a tuple: pass the values without the indices"
        )
    array = as_numpy(result, "result")
    fmt = FORMATS[dtype_name(array.dtype, tuple(FORMATS), "the format of result")]
    if not isinstance(exact, Exact):
        values = as_numpy(exact, "exact")
        dtype_name(values.dtype, tuple(FORMATS), "exact, if it is not a reference,")
        with ieee_arithmetic():
            exact = exact_from_floats(values, fmt)
    if exact.format is not fmt:
        raise TypeError(
            f"result is {fmt.name}, but exact is for {exact.format.name}: "
            "give the reference the same dtype as the op"
        )
    if exact.shape != array.shape:
        raise ValueError(f"result has shape {array.shape}, but exact has {exact.shape}")
    return array, exact


def ulp_error(result: Any, exact: Any) -> UlpError:
    """The error of `result` against a `reference`, or against a float64 array."""
    return measure_error(*_paired(result, exact))


def assert_ulp(
    result: Any, exact: Any, max_ulp: float | None = None, *, scaled_ulp: float | None = None
) -> None:
    """Raise AssertionError, with the worst element, unless the error is within the bounds.

    With no bound, every element must be correctly rounded.
    """
    __tracebackhide__ = True
    _, bounds = read_promise(False, max_ulp=max_ulp, scaled_ulp=scaled_ulp)
    (array, exact), worst = _paired(result, exact), ((False, -1.0), 0)

    def watch(part: slice, errors: Array, wrong: Array) -> None:
        nonlocal worst
        rank, here = worst_of(errors, wrong)
        worst = max(worst, (rank, part.start + here), key=lambda found: found[0])

    error = measure_error(array, exact, watch)
    faults = [
        f"{name} is {getattr(error, name):.7g}, above {bound:g}"
        for name, bound in (bounds or {}).items()
        if getattr(error, name) > bound + ULP_TOLERANCE
    ]
    if not (faults if bounds else error.misrounded):
        return
    (_, ulp), place = worst
    index = list(map(int, np.unravel_index(place, array.shape)))
    raise AssertionError(
        f"{'; '.join(faults) or 'not correctly rounded'}\n"
        f"{error.misrounded:,} of {array.size:,} {array.dtype.name} elements are misrounded, with "
        f"{error.special_mismatches:,} special mismatches. The worst is at {index}:\n"
        f"  exact    {exact_text(exact, place)}\n"
        f"  rounded  {float(exact.rounded[place])!r}\n"
        f"  got      {float(array[tuple(index)])!r}, which is {ulp:.7g} ULP from exact"
    )
