"""A user's ops, under names that a later release gave to ops of its own."""

import numpy as np

from lowp_kernels.plugin import Backend, define_op

backend = Backend("later-names")
CASES = {"dtypes": ["float32"], "cases": [{"shape": (65, 300)}]}


@define_op("softmax", **CASES)
def softmax(x, temperature=2.0):
    return (x * x + temperature) / (x * x + temperature).sum(-1, keepdims=True)


@define_op("gelu", **CASES, elementwise=True)
def gelu(x):
    return x * np.clip(x / 4 + 0.5, 0, 1)


@define_op("rms_norm", dtypes=["float32"], cases=[{"shape": (65, 300), "second_shape": 300}])
def rms_norm(x, gain, eps=0.5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gain


backend.kernel("softmax", dtypes=["float32"])(lambda x: softmax(x.astype("f8")).astype("f4"))
backend.kernel("gelu", dtypes=["float32"])(gelu)
backend.kernel("rms_norm", dtypes=["float32"])(
    lambda x, gain: rms_norm(x.astype("f8"), gain).astype("f4")
)
