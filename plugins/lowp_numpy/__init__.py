"""Private. The numpy backend: correctly rounded, and in need of no compiler."""

import numpy as np

from lowp_kernels.plugin import Backend
from lowp_numpy import cast, elementwise, reductions, resample

backend = Backend("numpy", description=f"Our exact kernels, on NumPy {np.__version__}")
cast.register(backend)
reductions.register(backend)
resample.register(backend)
elementwise.register(backend)
