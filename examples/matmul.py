"""A kernel for our matmul, through BLAS in float32.

lowp compare --backend examples/matmul.py --backend cpp --op matmul --dtype bf16
"""

import numpy as np

from lowp_kernels.plugin import Backend

backend = Backend("float32-blas")


@backend.kernel("matmul", dtypes=["bfloat16"])
def through_float32(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
