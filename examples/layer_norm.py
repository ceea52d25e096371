"""A kernel for our layer norm, whose weight and bias may be None. It takes one pass over a row.

lowp compare --backend examples/layer_norm.py --backend cpp --op layer_norm --dtype bf16
"""

import numpy as np
from numpy import ndarray

from lowp_kernels.plugin import Backend

backend = Backend("one-pass")


@backend.kernel("layer_norm", dtypes=["bfloat16"])
def one_pass(x: ndarray, weight: ndarray | None, bias: ndarray | None, *, eps: float) -> ndarray:
    wide = x.astype(np.float32)
    mean = wide.mean(-1, keepdims=True)
    variance = (wide * wide).mean(-1, keepdims=True) - mean * mean
    y = (wide - mean) / np.sqrt(variance + eps)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).astype(x.dtype)
