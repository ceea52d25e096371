"""Private. NumKong's sums as a peer. It sums in a wider format, which NumPy then rounds."""

from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

if find_spec("numkong") is None:
    raise ImportError("NumKong is not installed: pip install numkong")

import numkong
import numpy as np
from numpy.typing import NDArray

from lowp_kernels.plugin import BUILT_IN, Backend

backend = Backend("numkong", description=f"NumKong {version('numkong')}")


@backend.kernel(BUILT_IN["sum"], dtypes=["bfloat16", "float16", "float32", "float64"])
@np.errstate(all="ignore")
def _sum(x: NDArray[Any], *, axis: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if not (axis and x.size):  # It refuses the one, and may never return from the other.
        raise NotImplementedError("NumKong needs an axis to sum over, and an element")
    return np.asarray(numkong.sum(x, axis if len(axis) < x.ndim else None)).astype(dtype)
