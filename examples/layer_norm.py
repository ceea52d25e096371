"""Three operands, two of them float32: `lowp compare --backend examples/layer_norm.py`."""

from typing import Any

import numpy as np

from lowp_kernels.plugin import Backend, define_op

PARAMETER = {"shape": (768,), "dtype": "float32"}
OPERANDS = {"x": {"shape": (64, 768)}, "weight": PARAMETER, "bias": PARAMETER}


@define_op("layer_norm", dtypes=["bfloat16"], cases=[{"operands": OPERANDS}])
def layer_norm(x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


backend = Backend("one-pass")


@backend.kernel("layer_norm", dtypes=["bfloat16"])
def one_pass(x: Any, weight: Any, bias: Any, *, eps: float) -> Any:
    wide = x.astype(np.float32)
    mean = wide.mean(-1, keepdims=True)
    variance = (wide * wide).mean(-1, keepdims=True) - mean * mean
    return ((wide - mean) / np.sqrt(variance + eps) * weight + bias).astype(x.dtype)
