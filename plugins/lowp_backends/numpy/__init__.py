"""Private. The numpy backend: correctly rounded, and in need of no compiler."""

import numpy as np

from lowp_backends.numpy import (
    attention,
    cast,
    elementwise,
    norms,
    products,
    quantize,
    reductions,
    resample,
    softmax,
)
from lowp_kernels.plugin import Backend

backend = Backend("numpy", description=f"Our exact kernels, on NumPy {np.__version__}")
for family in (
    cast,
    reductions,
    resample,
    elementwise,
    softmax,
    norms,
    products,
    attention,
    quantize,
):
    family.register(backend)
