"""What the layers should compute, in float64."""

from typing import Any

import numpy as np

from lowp_kernels.plugin import define_op


@define_op(
    "softmax",
    dtypes=["bfloat16"],
    cases=[{"shape": (64, 1000), "input": ["normal", "offset"]}, {"shape": (300, 65), "axis": 0}],
)
def softmax(x: Any, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@define_op("rms_norm", dtypes=["bfloat16"], cases=[{"shape": (64, 1024), "second_shape": 1024}])
def rms_norm(x: Any, weight: Any, eps: float = 1e-6) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight
