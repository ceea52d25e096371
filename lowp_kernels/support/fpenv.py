"""IEEE arithmetic on a thread where another library has switched it off."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def _is_ieee(smallest_normal: float = sys.float_info.min, one: float = 1.0) -> bool:
    keeps_subnormals = smallest_normal / 2 * 2 == smallest_normal
    return keeps_subnormals and one + 2**-60 == one and one - 2**-60 == one


@contextmanager
def _default_environment() -> Iterator[None]:
    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":
        default = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.in_dll(libc, "_FE_DFL_ENV")))
    else:
        default = ctypes.c_void_p(-1)  # FE_DFL_ENV in glibc and musl
    saved = (ctypes.c_uint64 * 32)()  # larger than any platform's fenv_t
    libc.fegetenv(saved)
    libc.fesetenv(default)
    try:
        yield
    finally:
        libc.fesetenv(saved)


@contextmanager
def ieee_arithmetic() -> Iterator[None]:
    """Round to nearest, keep subnormals, and let overflow and NaN pass without a warning.

    Works as a context manager and as a decorator.
    """
    with np.errstate(all="ignore"):
        if _is_ieee():
            yield
        else:
            with _default_environment():
                yield
