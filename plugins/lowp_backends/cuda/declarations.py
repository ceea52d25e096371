"""The C++ headers, and the element types and math functions that they declare.

These are read as text, as the backend must list its kernels before it compiles any.
"""

import re
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from typing import NamedTuple


class MathFunction(NamedTuple):
    """The constants of a struct in lowp/math."""

    struct: str
    name: str
    operands: int
    fast_ulp: float


def _read(folder: Traversable, prefix: str = "") -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            found |= _read(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith((".h", ".cuh")):
            found[prefix + entry.name] = entry.read_text()
    return found


@cache
def headers() -> dict[str, str]:
    """By the name that includes each."""
    package = resources.files("lowp_backends.cuda")
    return _read(package / "kernels") | _read(package / "include")


def _math_function(struct: str, source: str) -> MathFunction:
    body = re.search(rf"^struct {struct}\b.*?^}};", source, re.M | re.S)
    constants = dict(re.findall(r'\b(k\w+) = "?([\w.]+)"?;', body[0] if body else ""))
    if missing := [name for name in ("kName", "kOperands", "kFastUlp") if name not in constants]:
        raise ImportError(f"struct {struct} in lowp/math must set {missing[0]} to a literal")
    return MathFunction(
        struct=struct,
        name=constants["kName"],
        operands=int(constants["kOperands"]),
        fast_ulp=float(constants["kFastUlp"]),
    )


def _math_functions() -> list[MathFunction]:
    source = "".join(text for name, text in headers().items() if name.startswith("lowp/math/"))
    lists = re.findall(r"^using \w+ =\s+FunctionList<(.*?)>;", source, re.M | re.S)
    return [_math_function(struct, source) for struct in re.findall(r"\w+", " ".join(lists))]


FUNCTIONS = _math_functions()

TYPES = {
    name: number
    for number, name in enumerate(re.findall(r'\{k\w+, "(\w+)",', headers()["lowp/format.h"]))
}
"""The value of each `lowp::Type`, by its NumPy name."""
