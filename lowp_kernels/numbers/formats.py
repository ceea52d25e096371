"""One record per number format, and the names that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from lowp_kernels.support.names import suggestion

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """A number format. An integer one counts as one whose every value is subnormal."""

    name: str
    dtype: np.dtype[Any]
    precision: int
    """Significant bits, the leading one included."""
    min_exponent: int
    """The smallest normal value is 2 to this power."""
    max_value: float
    has_infinity: bool
    _aliases: tuple[str, ...] = field(default=(), repr=False)
    """Other names for it. The first is the one that safetensors has."""


def _float(scalar: type, *aliases: str) -> Format:
    info = ml_dtypes.finfo(scalar)  # type: ignore[no-untyped-call]
    dtype, largest = np.dtype[Any](scalar), float(info.max)
    has_infinity = bool(np.isinf(np.array(np.inf).astype(dtype)))
    return Format(dtype.name, dtype, info.nmant + 1, info.minexp, largest, has_infinity, aliases)


def _integer(sign: str, bits: int) -> Format:
    dtype, digits = np.dtype(f"{sign}{bits // 8}"), bits - (sign == "i")
    return Format(dtype.name, dtype, digits, digits - 1, 2.0**digits - 1, False, (f"{sign}{bits}",))


ALL_FORMATS = {
    fmt.name: fmt
    for fmt in (
        _float(ml_dtypes.bfloat16, "bf16", "bfloat"),
        _float(np.float16, "f16", "half", "fp16"),
        _float(np.float32, "f32", "single", "float", "fp32"),
        _float(np.float64, "f64", "double", "fp64"),
        _float(ml_dtypes.float8_e4m3fn, "f8_e4m3", "e4m3", "e4m3fn", "fp8_e4m3", "fp8_e4m3fn"),
        _float(ml_dtypes.float8_e5m2, "f8_e5m2", "e5m2", "fp8_e5m2"),
        *(_integer(sign, bits) for bits in (8, 16, 32, 64) for sign in "iu"),
        Format("bool", np.dtype(bool), 1, 0, 1.0, False, ("bool",)),
    )
}
DTYPES = {name: fmt.dtype for name, fmt in ALL_FORMATS.items() if name != "bool"}
INTEGERS = tuple(name for name, dtype in DTYPES.items() if dtype.kind in "iu")
FLOATS = tuple(name for name in DTYPES if name not in INTEGERS)
FORMATS = {name: ALL_FORMATS[name] for name in (*FLOATS, "uint8")}
"""Those that real numbers can be rounded to."""
UINT8 = FORMATS["uint8"]
SPELLINGS = {alias: name for name, fmt in ALL_FORMATS.items() for alias in (name, *fmt._aliases)}


def dtype_name(dtype: Any, allowed: Sequence[str] = tuple(DTYPES), argument: str = "dtype") -> str:
    """The canonical name for a name, an alias, or a NumPy or torch dtype."""
    if isinstance(dtype, str):
        spelled = dtype.strip().lower().removeprefix("torch.")
        if spelled not in SPELLINGS:
            raise ValueError(
                f"unknown format {dtype!r} for {argument}. {suggestion(spelled, allowed)}"
            )
        name = SPELLINGS[spelled]
    elif type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    elif isinstance(dtype, np.dtype | type):
        name = np.dtype(dtype).name
    else:
        name = repr(dtype)
    if name not in allowed:
        raise TypeError(f"{argument} must be one of {', '.join(allowed)}, not {name}")
    return name
