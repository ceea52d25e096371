"""Conversion between formats."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lowp_kernels.formats import DTYPES, FORMATS, INTEGERS, Array, dtype_name
from lowp_kernels.ops.definition import (
    ONE_AND_ALL,
    Call,
    Entry,
    Op,
    Operand,
    broadcast_sources,
    check_flag,
    differing,
)
from lowp_kernels.ops.exact import Exact, chunks
from lowp_kernels.rounding import units_of_floats, units_of_integers
from lowp_kernels.support.fpenv import ieee_arithmetic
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
    return Call(options, required, fmt, x.shape, x.shape)


@ieee_arithmetic()
def _reference(call: Call, x: Array) -> Exact:
    exact = Exact(call.format, call.shape, signed_zeros=True, scaled=False)
    toward_zero = call.options["rounding"] == "toward_zero"
    flat = x.reshape(-1)
    for part in chunks(flat.size):
        if x.dtype.name in INTEGERS:
            units = units_of_integers(flat[part], call.format)
        else:
            units = units_of_floats(flat[part].astype(np.float64), call.format)
        exact.fill(part, units, toward_zero=toward_zero, saturate=call.options["saturate"])
    return exact


_NARROW = ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
_SMALL, _MEDIUM, _LARGE = (257, 65), (1024, 1024), (4096, 4096)
_OTHER_TARGETS = {
    "float64": ("float32", "bfloat16", "float16", "float8_e4m3fn"),
    "bfloat16": ("float32", "float16", "float8_e4m3fn"),
    "float16": ("float32", "bfloat16", "float8_e5m2"),
    "float8_e4m3fn": ("bfloat16",),
    "float8_e5m2": ("float16",),
}


def _selection() -> Iterator[Entry]:
    for target in _NARROW:
        yield Entry("float32", _MEDIUM, {"dtype": target}, threads=ONE_AND_ALL)
    yield Entry("float32", _LARGE, {"dtype": "bfloat16"}, threads=("all",))
    yield Entry("float32", (16, 64, 32, 32), {"dtype": "bfloat16"}, layouts=("channels_last",))
    yield Entry("bfloat16", _MEDIUM, {"dtype": "float32"})
    yield Entry("bfloat16", _MEDIUM, {"dtype": "float8_e4m3fn"})
    yield Entry("float16", _MEDIUM, {"dtype": "bfloat16"})
    yield Entry("float32", _SMALL, {"dtype": "bfloat16"}, ("midpoints", "subnormal", "special"))
    yield Entry("float32", _SMALL, {"dtype": "float16", "rounding": "toward_zero"}, ("wide",))
    yield Entry("float32", _SMALL, {"dtype": "float8_e4m3fn"}, ("overflow",))
    yield Entry("float32", _SMALL, {"dtype": "float8_e4m3fn", "saturate": True}, ("overflow",))
    yield Entry("float64", _SMALL, {"dtype": "float16"}, ("midpoints", "overflow"))
    yield Entry("int32", _SMALL, {"dtype": "bfloat16"}, ("midpoints",))


def _catalogue() -> Iterator[Entry]:
    for target in _NARROW:
        yield Entry("float32", _LARGE, {"dtype": target}, threads=ONE_AND_ALL)
        for policy in ({"rounding": "toward_zero"}, {"saturate": True}):
            yield Entry("float32", _SMALL, {"dtype": target, **policy}, ("midpoints", "overflow"))
    for length in (1, 64, 65):
        yield Entry("float32", (length,), {"dtype": "bfloat16"}, ("midpoints",))
    for source, targets in {"float32": _NARROW, **_OTHER_TARGETS}.items():
        for target in targets:
            yield Entry(source, _MEDIUM, {"dtype": target}, threads=ONE_AND_ALL)
            yield Entry(source, _SMALL, {"dtype": target}, inputs=None)
    for source in INTEGERS:
        yield Entry(source, _MEDIUM, {"dtype": "bfloat16"})
        for target in ("bfloat16", "float32"):
            yield Entry(source, _SMALL, {"dtype": target}, ("wide", "midpoints"))


CAST = Op(
    "cast",
    tuple(DTYPES),
    _check,
    _reference,
    _selection,
    _catalogue,
    broadcast_sources,
    is_elementwise=True,
)
