"""The quick way from torch tensors to a cpp kernel and back: compiled code views them by DLPack."""

import sys
from collections.abc import Callable

import numpy as np

from lowp_backends.cpp.library import TYPES, native

Runner = Callable[..., object]

_DLPACK_KINDS = {"i": 0, "u": 1, "f": 2}
_DLPACK_FORMATS = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
    "float6_e2m3fn": 15,
    "float6_e3m2fn": 16,
    "float4_e2m1fn": 17,
}
"""DLPack's `DLDataTypeCode` of each format that is not one of NumPy's kinds."""


def _code(dtype: np.dtype) -> int:
    """Pack DLPack's type code and the width in bits into one integer."""
    return (_DLPACK_FORMATS.get(dtype.name) or _DLPACK_KINDS[dtype.kind]) << 8 | 8 * dtype.itemsize


_BOTH_WAYS = {dtype: _code(dtype) for dtype in TYPES} | {_code(dtype): dtype for dtype in TYPES}
"""The code of each dtype, and the dtype of each code."""


def on_tensors(function: Runner, fallback: Runner) -> Runner:
    """Wrap a function of arrays, which has one result, so that it takes and returns tensors.

    `fallback` does the same in Python, for the tensors that DLPack cannot carry.
    """
    tensor = sys.modules["torch"].Tensor
    if not hasattr(tensor, "__dlpack_c_exchange_api__"):  # Before torch 2.10.
        return fallback
    return native.TensorCall(tensor, _BOTH_WAYS, function, fallback)
