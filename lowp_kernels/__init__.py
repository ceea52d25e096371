"""Correctly rounded low-precision kernels, and the error of any kernel in ULPs.

Each op takes NumPy arrays or tensors, and returns the same kind. With no `backend`, the result is
exact: the real-number result, rounded once. `accuracy="fast"` allows a declared bound instead.

The public interface is `__all__` here and in `lowp_kernels.plugin`. Every other module is private,
and may change in any release. The examples in docstrings assume `import lowp_kernels as lk` and
`import numpy as np`.
"""

import typing as _typing

from lowp_kernels._harness import *
from lowp_kernels.api.elementwise import *
from lowp_kernels.api.error import *
from lowp_kernels.api.exact import *
from lowp_kernels.api.general import *
from lowp_kernels.api.images import *
from lowp_kernels.api.layers import *
from lowp_kernels.api.quantization import *
from lowp_kernels.api.reductions import *
from lowp_kernels.plugin._backend import UnavailableError as UnavailableError
from lowp_kernels.plugin._backend import UnsupportedError as UnsupportedError
from lowp_kernels.plugin._discovery import load as _load
from lowp_kernels.plugin._dispatch import get_default_backends as get_default_backends
from lowp_kernels.plugin._dispatch import set_default_backends as set_default_backends
from lowp_kernels.plugin._threads import get_num_threads as get_num_threads
from lowp_kernels.plugin._threads import set_num_threads as set_num_threads

load_backend = _load

if not _typing.TYPE_CHECKING:  # A type checker follows the imports above.
    __all__ = sorted(name for name, x in globals().items() if callable(x) and name[0] != "_")
