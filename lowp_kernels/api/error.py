"""The public functions that measure error."""

import warnings
from typing import Any

import numpy as np

from lowp_kernels.accuracy.error import UlpError, broken_bounds, combined, measure_error
from lowp_kernels.accuracy.exact import Exact, exact_from
from lowp_kernels.accuracy.review import Review, review
from lowp_kernels.numbers.arrays import as_numpy, as_tuple
from lowp_kernels.numbers.formats import ALL_FORMATS, Array, dtype_name, format_of
from lowp_kernels.numbers.packing import from_bytes
from lowp_kernels.numbers.quantized import Quantized, parts_of
from lowp_kernels.ops import find_op
from lowp_kernels.ops.arguments import as_operands, in_order, unquantized
from lowp_kernels.plugin._backend import read_promise

__all__ = ["assert_ulp", "reference", "ulp_error"]


def reference(op: str, x: Any, /, *arguments: Any, **options: Any) -> Any:
    """The op's real-number result, or a tuple of its results, for `ulp_error`."""
    definition = find_op(op)
    given, values = in_order(definition, [x, *arguments], options)
    definition, given = definition.given(given)
    given, values = unquantized(definition, given, values)
    operands = as_operands(definition, given)
    call = definition.bind([(array.dtype, array.shape) for array in operands], *values)
    found = definition.evaluate(call, *operands)
    return found if len(found) > 1 else found[0]


def _paired(result: Any, exact: Any, dtype: Any, name: str = "result") -> tuple[Array, Exact]:
    array = as_numpy(result, "result")
    if not isinstance(exact, Exact):
        values = as_numpy(exact, "exact")
        own = ALL_FORMATS[dtype_name(array.dtype, [*ALL_FORMATS], "the format of result")]
        fmt = own if dtype is None else format_of(dtype)
        given = ALL_FORMATS[dtype_name(values.dtype, argument="exact, if it is not a reference,")]
        if fmt._is_float and given._is_float and given.precision <= fmt.precision:
            advice = "Compute it in float64, or let lk.check find it from your eager code"
            text = (
                f"exact is {values.dtype}, no wider than the result, so it is not exact. {advice}."
            )
            warnings.warn(text, stacklevel=4)
        exact = exact_from(values, fmt)
    elif dtype is not None and format_of(dtype) != exact.format:
        raise TypeError(f"dtype is {format_of(dtype).name}, but exact is for {exact.format.name}")
    array = from_bytes(array, exact.format, exact.shape)
    if exact.format.dtype != array.dtype:
        raise TypeError(
            f"{name} is {array.dtype.name}, but exact is for {exact.format.name}: "
            "give the reference the same dtype as the op"
        )
    if exact.shape != array.shape:
        raise ValueError(f"{name} has shape {array.shape}, but exact has {exact.shape}")
    return array, exact


def pair_results(
    result: Any, exact: Any, dtype: Any = None
) -> tuple[dict[str, tuple[Array, Exact]], Review | None]:
    """Each result with its exact value, by its name or else by its position, and their review."""
    if isinstance(result, Quantized):
        result = result.scales, result._elements(), *parts_of(result)[2:]
    if not isinstance(result, tuple) and not any(isinstance(x, Exact) for x in as_tuple(exact)[1:]):
        names, pairs = [""], [_paired(result, exact, dtype)]
    else:
        results, due = as_tuple(result), as_tuple(exact)
        if len(results) != len(due) or not due:
            raise TypeError(
                f"result has {len(results)} arrays and exact has {len(due)}: they must be alike"
            )
        names = [getattr(x, "name", "") for x in due]
        names = names if len({*names} - {""}) == len(due) else list(map(str, range(len(due))))
        pairs = [_paired(results[n], due[n], dtype, f"result {x}") for n, x in enumerate(names)]
    found, exacts = zip(*pairs, strict=True)
    held_to, whole = review(found, exacts)
    return dict(zip(names, zip(found, held_to, strict=True), strict=True)), whole


def ulp_error(result: Any, exact: Any, *, dtype: Any = None) -> UlpError:
    """The error of `result` against a `reference`, or against a float64 array.

    For tuples of both, the figures cover all the results. `dtype` is the format to measure in, if
    the result's array only holds it: TF32 in float32, or float6 in uint8.
    """
    pairs = pair_results(result, exact, dtype)[0].values()
    return combined([measure_error(*pair)[0] for pair in pairs])


def assert_ulp(
    result: Any,
    exact: Any,
    max_ulp: float | None = None,
    *,
    scaled_ulp: float | None = None,
    dtype: Any = None,
) -> None:
    """Raise AssertionError, with the worst element, unless the error is within the bounds.

    With no bound, every element must be correctly rounded. Stochastic rounding may give either
    neighbour, and must have no bias.
    """
    __tracebackhide__ = True
    bounds = read_promise(False, max_ulp=max_ulp, scaled_ulp=scaled_ulp)[1] or {}
    pairs, whole = pair_results(result, exact, dtype)
    notes = whole.notes if whole else []
    for name, (array, due) in pairs.items():
        error, worst = measure_error(array, due)
        broken = broken_bounds(error, bounds)
        if worst and (broken if bounds else error.misrounded):
            faults = (f"{x} is {getattr(error, x):.7g}, above {bounds[x]:g}" for x in broken)
            index = list(map(int, np.unravel_index(worst.position, array.shape)))
            raise AssertionError(
                f"{name and f'result {name}: '}{'; '.join(faults) or 'not correctly rounded'}\n"
                f"{error.misrounded:,} of {array.size:,} {due.format.name} elements are "
                f"misrounded, with {error.special_mismatches:,} special mismatches. "
                f"The worst is at {index}:\n"
                f"  exact    {worst.exact}\n"
                f"  rounded  {worst.rounded}\n"
                f"  got      {worst.got}, which is {worst.ulp:.7g} ULP from exact"
                + "".join(f"\nNote: {note}." for note in notes)
            )
    if whole and whole.fault:
        raise AssertionError(whole.fault)
    for note in notes if whole and whole.is_stochastic else ():
        warnings.warn(note, stacklevel=2)
