"""A result whose shape depends on both operands: `lowp compare --backend examples/matmul.py`."""

from typing import Any

import numpy as np

from lowp_kernels.plugin import Backend, define_op

CASES = [
    {"operands": {"a": {"shape": (64, 512)}, "b": {"shape": (512, 96), "layout": layout}}}
    for layout in ("contiguous", "transposed")
]


@define_op("matmul", dtypes=["bfloat16"], cases=CASES, scale=lambda a, b: abs(a) @ abs(b))
def matmul(a: Any, b: Any) -> Any:
    return a @ b


backend = Backend("float32-blas")


@backend.kernel("matmul", dtypes=["bfloat16"])
def through_float32(a: Any, b: Any) -> Any:
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
