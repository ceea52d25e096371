"""The cpp backend's attention. Python computes the rare queries that C++ cannot round.

With `fast`, a function runs the kernel that promises a bound, and not the exact one.
"""

from functools import partial

import numpy as np

from lowp_backends.cpp.library import TYPES, native, threads_for, typed
from lowp_backends.shared import LAYER_FORMATS, Array
from lowp_kernels.plugin import BUILT_IN, Backend

_FAST_ULP = {"bfloat16": 0.76, "float16": 2.6}
"""The fast kernel's bounds: its weights are within 2^-11, and then the result is rounded."""


def _attention(
    fast: bool,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    *,
    is_causal: bool,
    scale: float,
) -> Array:
    batch, length = query.shape[:-2], query.shape[-2]
    if not batch == key.shape[:-2] == value.shape[:-2]:
        batch = np.broadcast_shapes(batch, key.shape[:-2], value.shape[:-2])
        query, key, value = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (query, key, value))
    shape = *batch, length, value.shape[-1]
    if 0 in (*shape, key.shape[-2]):
        return np.zeros(shape, query.dtype)
    out = np.empty(shape, query.dtype)
    native_mask = None
    if mask is not None:
        mask = np.broadcast_to(mask, (*batch, length, key.shape[-2]))
        native_mask = mask.view(np.uint8) if mask.dtype == np.bool_ else mask
    options = TYPES[out.dtype], is_causal, scale, fast, threads_for(key.size + out.size)
    if open_rows := native.attend(query, key, value, typed(native_mask), out, *options):
        from lowp_backends.shared.attention import write_queries

        write_queries(out, open_rows, (query, key, value), mask, is_causal, scale)
    return out


def register(backend: Backend) -> None:
    backend.kernel(BUILT_IN["attention"], dtypes=LAYER_FORMATS, exact=True)(
        partial(_attention, False)
    )
    for name, bound in _FAST_ULP.items():
        backend.kernel(BUILT_IN["attention"], dtypes=[name], scaled_ulp=bound)(
            partial(_attention, True)
        )
