"""Casts."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from lowp_cuda import device
from lowp_cuda.declarations import TYPES
from lowp_cuda.device import Array
from lowp_cuda.walks import GROUP, Layout, layout_of
from lowp_kernels.plugin import FLOATS, INTEGERS, Backend


@lru_cache(maxsize=256)
def _plan(x: Layout, dtype: np.dtype[Any]) -> tuple[list[int], bytes]:
    numbers = device.words(math.prod(x.shape), TYPES[x.dtype], TYPES[dtype.name])
    return x.order, numbers + x.walk(x.axes(x.order))


def _cast(x: Array, *, dtype: np.dtype[Any], rounding: str, saturate: bool) -> Array:
    order, plan = _plan(layout_of(x), dtype)
    out, key = device.empty(x.shape, dtype, order), ("cast", rounding == "toward_zero", saturate)
    blocks = device.blocks_for(x.size, GROUP * 256)
    device.launch(key, device.current(), blocks, device.pointers(x, out) + plan)
    return out


def register(backend: Backend) -> None:
    backend.kernel("cast", dtypes=FLOATS + INTEGERS, exact=True)(_cast)
