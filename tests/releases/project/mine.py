"""A user's file that uses each part of the plugin interface, with kernels that fail in each way."""

import os
from itertools import count

import numpy as np

from lowp_kernels.plugin import Backend, define_op

backend, calls = Backend("mine"), count()
ROWS = {"shape": (9, 70), "input": ["normal", "offset"]}


@define_op("scaled_norm", dtypes=["bfloat16"], cases=[ROWS | {"second_shape": 70, "eps": 0.5}])
def scaled_norm(x, weight, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


@define_op("mix", dtypes=["float16"], cases=[ROWS, ROWS | {"second_shape": 70}], elementwise=True)
def mix(a, b):
    return a + b / 4


@define_op("peak", dtypes=["float32"], cases=[ROWS], result_shape=lambda shape, axis: shape[1:])
def peak(x, axis=0):
    return x.max(axis)


@backend.kernel("scaled_norm", dtypes=["bfloat16"], max_ulp=0.6)
def _(x, weight, *, eps):
    return (scaled_norm(x.astype("f4"), 1, eps).astype(x.dtype) * weight).astype(x.dtype)


backend.kernel("mix", dtypes=["float16"])(lambda a, b: a + b / 4)
backend.kernel("peak", dtypes=["float32"], exact=True)(lambda x: x.max(0))
backend.kernel("sum", dtypes=["float32"])(lambda x, axis: os.abort())
backend.kernel("sqrt", dtypes=["float32"])(lambda x: x * np.float32(np.inf))


@backend.kernel("exp", dtypes=["float32"])
def _(x):
    y = np.exp(x)
    y.view("u4").flat[0] += next(calls) % 3
    return y
