"""A backend in one file: sums that accumulate in float32.

lowp compare --backend examples/float32_accumulator.py --backend cpp --op sum --dtype bf16
"""

import numpy as np

from lowp_kernels.plugin import Backend

backend = Backend("float32-sum")


@backend.kernel("sum", dtypes=["bfloat16", "float16"])
def total(x: np.ndarray, *, axis: tuple[int, ...]) -> np.ndarray:
    return x.sum(axis, dtype=np.float32).astype(x.dtype)
