"""A fused op with two results: `lowp compare --backend examples/add_rms_norm.py`."""

import numpy as np
from numpy import ndarray

from lowp_kernels.plugin import Backend, define_op

CASE = {"shape": (64, 1024), "operands": {"weight": {"shape": (1024,)}}}


@define_op("add_rms_norm", dtypes=["bfloat16"], results=("y", "total"), cases=[CASE])
def add_rms_norm(
    x: ndarray, residual: ndarray, weight: ndarray, eps: float = 1e-6
) -> tuple[ndarray, ...]:
    total = x + residual
    return total / np.sqrt(np.mean(total * total, -1, keepdims=True) + eps) * weight, total


backend = Backend("fused")


@backend.kernel("add_rms_norm", dtypes=["bfloat16"], max_ulp=0.51)
def fused(x: ndarray, residual: ndarray, weight: ndarray, *, eps: float) -> tuple[ndarray, ...]:
    total = x.astype(np.float32) + residual
    scale = 1 / np.sqrt(np.mean(total * total, -1, keepdims=True) + eps)
    return (total * scale * weight).astype(x.dtype), total.astype(x.dtype)
