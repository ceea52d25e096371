"""The arguments of a cast. Its reference is the rounding itself."""

from typing import Any

from lowp_kernels.accuracy.exact import Exact, exact_from
from lowp_kernels.numbers.formats import DTYPES, FORMATS, Array, dtype_name
from lowp_kernels.ops.arguments import check_flag, differing
from lowp_kernels.ops.cast import cases
from lowp_kernels.ops.op import Call, Elementwise, Op, Operand, Result
from lowp_kernels.support.names import choose


def _check(
    x: Operand, dtype: Any = None, rounding: str = "nearest_even", saturate: bool = False
) -> Call:
    fmt = FORMATS[dtype_name(dtype, tuple(FORMATS))]
    options = {
        "dtype": fmt.dtype,
        "rounding": choose("rounding", rounding, ("nearest_even", "toward_zero")),
        "saturate": check_flag("saturate", saturate),
    }
    required = differing(options, rounding="nearest_even", saturate=False) | {"dtype"}
    return Call([Result(fmt, x.shape)], options, required)


def _reference(call: Call, x: Array) -> Exact:
    toward_zero, saturate = call.options["rounding"] == "toward_zero", call.options["saturate"]
    return exact_from(x, call.format, signed_zeros=True, toward_zero=toward_zero, saturate=saturate)


FAMILY = [
    Op(
        name="cast",
        dtypes=tuple(DTYPES),
        check=_check,
        reference=_reference,
        default_cases=cases.selection,
        extra_cases=cases.catalogue,
        elementwise=Elementwise(("midpoints", "overflow"), swept_options=cases.swept_options),
    )
]
