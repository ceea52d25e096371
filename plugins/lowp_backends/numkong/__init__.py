"""NumKong's sums as a peer. It sums in a wider format, which NumPy then rounds."""

from importlib.metadata import version
from importlib.util import find_spec

if find_spec("numkong") is None:
    raise ImportError("NumKong is not installed: pip install numkong")

import numkong
import numpy as np

from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, Backend

backend = Backend("numkong", description=f"NumKong {version('numkong')}")


@backend.kernel(BUILT_IN["sum"], dtypes=["bfloat16", "float16", "float32", "float64"])
@np.errstate(all="ignore")
def _sum(x: Array, *, axis: Shape, dtype: np.dtype) -> Array:
    if not (axis and x.size):  # NumKong rejects axis=(), and may hang on an empty array.
        raise NotImplementedError("NumKong needs an axis to sum over, and an element")
    return np.asarray(numkong.sum(x, axis if len(axis) < x.ndim else None)).astype(dtype)
