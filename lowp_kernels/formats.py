"""Private. One record per number format, and the names that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from lowp_kernels.support.names import suggestion

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """A format that results can have. uint8 is one whose every value is subnormal."""

    name: str
    dtype: np.dtype[Any]
    precision: int
    """Significant bits, the leading one included."""
    min_exponent: int
    """The smallest normal value is 2 to this power."""
    max_value: float
    has_infinity: bool


def _float_format(scalar: type) -> Format:
    info = ml_dtypes.finfo(scalar)  # type: ignore[no-untyped-call]
    dtype = np.dtype[Any](scalar)
    has_infinity = bool(np.isinf(np.array(np.inf).astype(dtype)))
    return Format(dtype.name, dtype, info.nmant + 1, info.minexp, float(info.max), has_infinity)


_FLOAT_SCALARS = (
    ml_dtypes.bfloat16,
    np.float16,
    np.float32,
    np.float64,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
)
UINT8 = Format("uint8", np.dtype(np.uint8), 8, 7, 255.0, has_infinity=False)
FORMATS = {fmt.name: fmt for fmt in (*map(_float_format, _FLOAT_SCALARS), UINT8)}
FLOATS = tuple(name for name in FORMATS if name != "uint8")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
DTYPES = {name: np.dtype(name) for name in (*FLOATS, *INTEGERS)}

_ALIASES = {
    "bfloat16": ("bf16", "bfloat"),
    "float16": ("half", "fp16", "f16"),
    "float32": ("single", "float", "fp32", "f32"),
    "float64": ("double", "fp64", "f64"),
    "float8_e4m3fn": ("e4m3", "e4m3fn", "fp8_e4m3", "fp8_e4m3fn"),
    "float8_e5m2": ("e5m2", "fp8_e5m2"),
    **{name: (name[0] + name.lstrip("uint"),) for name in INTEGERS},
}
_SPELLINGS = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}


def dtype_name(dtype: Any, allowed: Sequence[str] = tuple(DTYPES), argument: str = "dtype") -> str:
    """The canonical name for a name, an alias, or a NumPy or torch dtype."""
    if isinstance(dtype, str):
        spelled = dtype.strip().lower().removeprefix("torch.")
        if spelled not in _SPELLINGS:
            raise ValueError(
                f"unknown format {dtype!r} for {argument}. {suggestion(spelled, allowed)}"
            )
        name = _SPELLINGS[spelled]
    elif type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    elif isinstance(dtype, np.dtype | type):
        name = np.dtype(dtype).name
    else:
        name = repr(dtype)
    if name not in allowed:
        raise TypeError(f"{argument} must be one of {', '.join(allowed)}, not {name}")
    return name
