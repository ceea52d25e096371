"""Private. The cpp backend: correctly rounded vector kernels on a thread pool."""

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
cast.register(backend)
reductions.register(backend)
resample.register(backend)
elementwise.register(backend)
softmax.register(backend)
norms.register(backend)
products.register(backend)
attention.register(backend)
quantize.register(backend)
