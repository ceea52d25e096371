"""The cpp backend: correctly rounded vector kernels on a thread pool.

The kernels are in src/. Each module here allocates the results of a family of ops, and calls them.
"""

from lowp_backends.cpp import (
    attention,
    cast,
    elementwise,
    norms,
    products,
    quantize,
    reductions,
    resample,
    softmax,
    tensors,
)
from lowp_backends.cpp.library import ISA
from lowp_kernels.plugin import Backend

backend = Backend("cpp", description=f"C++, {ISA}")
backend._on_tensors = tensors.on_tensors
_FAMILIES = cast, reductions, resample, elementwise, softmax, norms, products, attention, quantize
for family in _FAMILIES:
    family.register(backend)
