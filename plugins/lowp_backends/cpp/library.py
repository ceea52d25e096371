"""Load the compiled C++ module, choose its instruction set, and prepare arguments for it."""

import os
from importlib import resources

import numpy as np

from lowp_backends.shared import Array
from lowp_kernels.plugin import get_num_threads

try:
    import lowp_backends.cpp._native as native
except ModuleNotFoundError:
    # An installation that could not compile the module leaves the reason in this file.
    _note = resources.files("lowp_backends.cpp") / "not_built.txt"
    _reason = _note.read_text() if _note.is_file() else "its extension module is missing"
    raise ImportError(
        f"not built, because {_reason}. Install GCC or Clang and Python's headers, "
        "then reinstall with pip's --no-cache-dir"
    ) from None

# The instruction sets that this processor runs, with the best one last.
_available = native.available_isas()
ISA = os.environ.get("LOWP_CPP_ISA", "").strip().lower() or _available[-1]
if ISA not in _available:
    raise ImportError(f"LOWP_CPP_ISA is {ISA!r}, but this processor runs {', '.join(_available)}")
native.select_isa(ISA)

TYPES = {np.dtype(name): index for index, name in enumerate(native.TYPES)}
"""The number by which the compiled module knows each dtype."""

__all__ = ["ISA", "TYPES", "contiguous", "native", "threads_for", "typed"]


def threads_for(elements: int) -> int:
    """Return the thread limit, or 1 for so few elements that looking it up would not pay."""
    # 4096 is a rough choice. Above it, C++ still decides how many threads the work repays.
    return get_num_threads() if elements > 4096 else 1


def contiguous(x: Array) -> Array:
    """Return the array in C order. Our copy is several times as quick as NumPy's on our formats."""
    if x.flags.c_contiguous:
        return x
    out, kind = np.empty(x.shape, x.dtype), TYPES[x.dtype]
    # A cast to the same type is a copy. The two flags are `toward_zero` and `saturate`.
    native.cast(x, kind, out, kind, False, False, threads_for(x.size))
    return out


def typed(x: Array | None) -> tuple[Array, int] | tuple[()]:
    """Pair an optional operand with its type's number, as the compiled module takes it."""
    return () if x is None else (x, TYPES[x.dtype])
