"""The cpp backend's cast, between any two formats that its library was compiled for."""

import secrets

import numpy as np

from lowp_backends.cpp.library import TYPES, native, threads_for, typed
from lowp_backends.shared import Array
from lowp_kernels.plugin import BUILT_IN, INTEGERS, Backend, empty_result


def _cast(
    x: Array,
    *,
    dtype: np.dtype,
    rounding: str,
    saturate: bool,
    noise: Array | None,
    seed: int | None,
) -> Array:
    """Convert x to `dtype`. Stochastic rounding uses the random bits in `noise`, or else a seed."""
    out, threads = empty_result(x, dtype=dtype), threads_for(x.size)
    source, target = TYPES[x.dtype], TYPES[dtype]
    if rounding == "stochastic":
        seed = secrets.randbits(64) if seed is None else seed
        native.cast_stochastically(x, source, out, target, typed(noise), seed, saturate, threads)
    else:
        native.cast(x, source, out, target, rounding == "toward_zero", saturate, threads)
    return out


def register(backend: Backend) -> None:
    """Register the cast from every compiled type, to the floating-point ones and to uint8."""
    compiled = [name for name in BUILT_IN["cast"].dtypes if np.dtype(name) in TYPES]
    targets = [name for name in compiled if name == "uint8" or name not in INTEGERS]
    backend.kernel(BUILT_IN["cast"], dtypes=compiled, targets=targets, exact=True)(_cast)
