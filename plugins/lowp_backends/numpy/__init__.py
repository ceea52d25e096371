"""The numpy backend: correctly rounded kernels that need no compiler."""

import numpy as np

from lowp_backends.numpy import (
    cast,
    elementwise,
    gradients,
    layers,
    products,
    quantize,
    reductions,
    resample,
)
from lowp_kernels.plugin import Backend

backend = Backend("numpy", description=f"Our exact kernels, on NumPy {np.__version__}")
for family in (cast, reductions, resample, elementwise, layers, gradients, products, quantize):
    family.register(backend)
