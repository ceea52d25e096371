"""A backend in one file: sums that accumulate in float32.

lowp compare --backend examples/float32_accumulator.py --backend cpp --op sum --dtype bf16
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowp_kernels.plugin import Backend

backend = Backend("float32-sum")


@backend.kernel("sum", dtypes=["bfloat16", "float16"])
def total(x: NDArray[Any], *, axis: tuple[int, ...]) -> Any:
    return x.sum(axis, dtype=np.float32).astype(x.dtype)
