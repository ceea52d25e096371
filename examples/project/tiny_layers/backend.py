"""The layers as kernels of those ops."""

import tiny_layers
from lowp_kernels.plugin import Backend

backend = Backend("tiny")
backend.kernel("softmax", dtypes=["bfloat16"], max_ulp=1)(tiny_layers.softmax)
backend.kernel("rms_norm", dtypes=["bfloat16"])(tiny_layers.rms_norm)
