"""Restore IEEE arithmetic for a block of code, if another library has changed the thread's mode.

A library built with -ffast-math, or `torch.set_flush_denormal(True)`, makes the processor treat
subnormals as zero. Exact results cannot be computed in that mode, or under directed rounding.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_WINDOWS_MODE_BITS = 0x03000300  # _MCW_DN | _MCW_RC. All clear is IEEE's default.


def _is_ieee(smallest_normal: float = sys.float_info.min, one: float = 1.0) -> bool:
    """Try the current mode. The operands are parameters so that Python cannot fold the sums."""
    keeps_subnormals = smallest_normal / 2 * 2 == smallest_normal
    # 2^-60 is far under half a ULP of 1, so only a directed rounding lets it change a sum.
    return keeps_subnormals and one + 2**-60 == one and one - 2**-60 == one


@contextmanager
def _default_mode_on_windows() -> Iterator[None]:
    control = ctypes.CDLL("ucrtbase")._controlfp
    saved = control(0, 0)  # It takes new bits and a mask, so this only reads the mode.
    control(0, _WINDOWS_MODE_BITS)
    try:
        yield
    finally:
        control(saved, _WINDOWS_MODE_BITS)


@contextmanager
def _default_mode_on_posix() -> Iterator[None]:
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

    Returns:
        A context manager, which also works as a decorator.

    Example:
        >>> with ieee_arithmetic():
        ...     print(np.float16(60000) * np.float16(2))
        inf
    """
    with np.errstate(all="ignore"):
        if _is_ieee():
            yield
        else:
            with (
                _default_mode_on_windows() if sys.platform == "win32" else _default_mode_on_posix()
            ):
                yield
