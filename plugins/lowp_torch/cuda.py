"""The backend `torch-cuda`."""

from lowp_kernels.plugin import require_gpu
from lowp_torch import make_backend

require_gpu("torch")
backend = make_backend("torch-cuda", "cuda")
