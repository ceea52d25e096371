"""The number formats: a `Format` record for each, and the names and dtypes that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """A number format, as `format_of` and `define_format` return it.

    An integer format counts as a float format whose every value is subnormal.

    Example:
        >>> half = format_of("f16")
        >>> half.name, half.precision, half.min_exponent, half.max_value
        ('float16', 11, -14, 65504.0)
    """

    name: str
    dtype: np.dtype
    """The NumPy dtype that holds its values."""
    precision: int
    """Significant bits, the leading one included."""
    min_exponent: int
    """The smallest normal value is 2 to this power."""
    max_value: float
    has_infinity: bool
    _aliases: tuple[str, ...] = field(default=(), repr=False)
    """Other names for it. The first is the one that safetensors has."""
    _bits: int = field(default=0, repr=False)
    """The bits of a value, which may be fewer than `dtype` holds."""
    _lacks: Literal["", "nan", "zero"] = field(default="", repr=False)
    """A value that it cannot hold. Without NaN it saturates, and without zero it has no sign."""

    @property
    def _is_float(self) -> bool:
        return self.dtype.kind not in "iub"

    @property
    def _lowest_exponent(self) -> int:
        """The exponent of the smallest subnormal."""
        return self.min_exponent - self.precision + 1

    @property
    def _is_rounded(self) -> bool:
        """Whether its results are rounded real numbers, as uint8 pixels are, and not indices."""
        return self._is_float or self.name == "uint8"


def _float(name: str, *aliases: str, lacks: Literal["", "nan", "zero"] = "") -> Format:
    """Read a float format's record from NumPy or ml_dtypes."""
    if not (scalar := getattr(np, name, None) or getattr(ml_dtypes, name, None)):
        # `lowp releases` measures old ml_dtypes too. `DTYPES` leaves out what they lack.
        # The dtype and the numbers of this record are placeholders.
        return Format(name, np.dtype("V1"), 1, 0, 0, False, aliases)
    info = ml_dtypes.finfo(scalar)  # type: ignore[no-untyped-call]
    dtype = np.dtype(scalar)
    has_infinity = bool(np.isinf(np.array(np.inf).astype(dtype)))
    numbers = info.nmant + 1, info.minexp, float(info.max)
    return Format(dtype.name, dtype, *numbers, has_infinity, aliases, info.bits, lacks)


def _integer(sign: str, bits: int) -> Format:
    dtype = np.dtype(f"{sign}{bits // 8}")
    digits = bits - 1 if sign == "i" else bits
    # The precision, min_exponent and max_value. This min_exponent makes every spacing 1.
    numbers = digits, digits - 1, 2.0**digits - 1
    return Format(dtype.name, dtype, *numbers, False, (f"{sign}{bits}",), bits)


FORMATS = {
    fmt.name: fmt
    for fmt in (
        _float("bfloat16", "bf16", "bfloat"),
        _float("float16", "f16", "half", "fp16"),
        _float("float32", "f32", "single", "float", "fp32"),
        _float("float64", "f64", "double", "fp64"),
        _float("float8_e4m3fn", "f8_e4m3", "e4m3", "e4m3fn", "fp8_e4m3", "fp8_e4m3fn"),
        _float("float8_e5m2", "f8_e5m2", "e5m2", "fp8_e5m2"),
        _float("float8_e4m3fnuz", "f8_e4m3fnuz", "e4m3fnuz", "fp8_e4m3fnuz"),
        _float("float8_e5m2fnuz", "f8_e5m2fnuz", "e5m2fnuz", "fp8_e5m2fnuz"),
        _float("float6_e2m3fn", "f6_e2m3", "e2m3", "e2m3fn", "fp6_e2m3", lacks="nan"),
        _float("float6_e3m2fn", "f6_e3m2", "e3m2", "e3m2fn", "fp6_e3m2", lacks="nan"),
        _float("float4_e2m1fn", "f4", "e2m1", "e2m1fn", "fp4", "fp4_e2m1", lacks="nan"),
        _float("float8_e8m0fnu", "f8_e8m0", "e8m0", "e8m0fnu", "ue8m0", lacks="zero"),
        *(_integer(sign, bits) for bits in (8, 16, 32, 64) for sign in "iu"),
        # An integer of one digit, from 0 to 1, that takes 8 bits.
        Format("bool", np.dtype(bool), 1, 0, 1.0, False, ("bool",), 8),
    )
}
"""Each of our formats, by name."""
DTYPES = {name: fmt.dtype for name, fmt in FORMATS.items() if name == fmt.dtype.name != "bool"}
"""The NumPy dtype of each format, but for bool and any that the installed ml_dtypes lacks."""
_NAMES: dict[object, str] = {dtype: name for name, dtype in DTYPES.items()}
"""The name of each dtype, as `dtype.name` is slow."""
INTEGERS = tuple(name for name, dtype in DTYPES.items() if dtype.kind in "iu")
ALL_FLOATS = tuple(name for name in DTYPES if name not in INTEGERS)
FLOATS = "bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"
"""The floats that arithmetic and reductions take. The others are for casts and quantization."""
USER_FORMATS: dict[str, Format] = {}
"""The formats of `define_format`, by name. Only results have them, held in a wider format."""
UINT8 = FORMATS["uint8"]
SPELLINGS = {alias: name for name, fmt in FORMATS.items() for alias in (name, *fmt._aliases)}
"""The name that each accepted spelling stands for."""

FormatLike: TypeAlias = "str | Format | np.dtype | type | torch.dtype"
"""What a caller may give as a format."""


def dtype_name(
    dtype: object, allowed: Sequence[str] = tuple(DTYPES), argument: str = "dtype"
) -> str:
    """Return the name of a format that is given by name, alias, record, or NumPy or torch dtype.

    Raise unless the format is `allowed`. `argument` is the parameter's name in the message.
    """
    if isinstance(dtype, str):
        spelled = dtype.strip().lower().removeprefix("torch.")
        if spelled not in SPELLINGS and spelled not in USER_FORMATS:
            # A similar name is a different format, so the message suggests none.
            known = ", ".join(allowed)
            raise ValueError(f"unknown format {dtype!r} for {argument}. Choose from {known}.")
        name = SPELLINGS.get(spelled, spelled)
    elif isinstance(dtype, Format):
        name = dtype.name
    elif type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    elif isinstance(dtype, np.dtype | type):
        name = _NAMES.get(dtype) or np.dtype(dtype).name
    else:
        name = repr(dtype)
    if name not in allowed:
        raise TypeError(f"{argument} must be one of {', '.join(allowed)}, not {name}")
    return name


def result_format(dtype: object, allowed: Sequence[str], argument: str = "dtype") -> Format:
    """Return the record of a format, which must be `allowed` or be one of `define_format`."""
    name = dtype_name(dtype, (*allowed, *USER_FORMATS), argument)
    return USER_FORMATS.get(name) or FORMATS[name]


def format_of(dtype: object) -> Format:
    """Look up the record of a format.

    Args:
        dtype: The format's name or alias, its NumPy or torch dtype, or the record itself.

    Returns:
        Its `Format`.

    Example:
        >>> format_of("e4m3").max_value
        448.0
    """
    return result_format(dtype, tuple(FORMATS))
