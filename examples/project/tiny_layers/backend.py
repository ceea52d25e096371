"""The layers as kernels: one of lowp-kernels' own softmax, and one of the op in ops.py."""

import tiny_layers
from lowp_kernels.plugin import Backend

backend = Backend("tiny")
backend.kernel("softmax", dtypes=["bfloat16"], max_ulp=1)(tiny_layers.softmax)
backend.kernel("gemma_norm", dtypes=["bfloat16"])(tiny_layers.gemma_norm)
