"""Private. PyTorch as a peer: each op is written as its users write it, and promises nothing."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError("torch is not installed: pip install torch")

import torch

from lowp_kernels.plugin import Backend
from lowp_torch import cast, elementwise, reductions, resample

backend = Backend("torch", arrays="torch", description=f"PyTorch {torch.__version__}")
cast.register(backend)
reductions.register(backend)
resample.register(backend)
elementwise.register(backend)
