"""The layer that lowp-kernels has no op for: what it should compute, in float64."""

import numpy as np

from lowp_kernels.plugin import define_op


@define_op("gemma_norm", dtypes=["bfloat16"], cases=[{"shape": (64, 1024), "second_shape": 1024}])
def gemma_norm(x: np.ndarray, weight: np.ndarray, eps: float = 1e-6) -> np.ndarray:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * (1 + weight)
