"""The CUDA sources, and a list of the element types and math functions that they define.

The backend must list its kernels before it compiles any, so it cannot ask the C++. A test checks
that these lists equal those of the cpp backend, which is compiled from the same headers.
"""

from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from typing import NamedTuple


class MathFunction(NamedTuple):
    """A struct in include/lowp/math, with its `kName`, `kFastUlp` and `kOperands`."""

    struct: str
    name: str
    fast_ulp: float
    """The max ULP that the function's fast float32 kernel promises."""
    operands: int = 1


FUNCTIONS = [
    MathFunction("Exp", "exp", 1.1),
    MathFunction("Expm1", "expm1", 1.6),
    MathFunction("Log", "log", 1.2),
    MathFunction("Log1p", "log1p", 1.8),
    MathFunction("Tanh", "tanh", 2.6),
    MathFunction("Sigmoid", "sigmoid", 2.5),
    MathFunction("Erf", "erf", 2.4),
    MathFunction("Sin", "sin", 2.2),
    MathFunction("Cos", "cos", 2.2),
    MathFunction("Tan", "tan", 3.1),
    MathFunction("Atan2", "atan2", 3.0, operands=2),
    MathFunction("Atan", "atan", 2.1),
    MathFunction("Silu", "silu", 2.5),
    MathFunction("GeluTanh", "gelu_tanh", 3.0),
    MathFunction("Gelu", "gelu", 7.2),
    MathFunction("Rsqrt", "rsqrt", 1.0),
]

_TYPE_NAMES = (
    *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float8_e4m3fnuz", "float8_e5m2fnuz", "float6_e2m3fn", "float6_e3m2fn"),
    *("float4_e2m1fn", "float8_e8m0fnu"),
)
TYPES = {name: number for number, name in enumerate(_TYPE_NAMES)}
"""The value of each `lowp::Type` in include/lowp/format.h, by its NumPy name."""


def _read(folder: Traversable, prefix: str = "") -> dict[str, str]:
    texts: dict[str, str] = {}
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            texts |= _read(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith((".h", ".cuh")):
            texts[prefix + entry.name] = entry.read_text()
    return texts


@cache
def headers() -> dict[str, str]:
    """Return the text of every header, by the name under which it is included."""
    package = resources.files("lowp_backends.cuda")
    return _read(package / "kernels") | _read(package / "include")
