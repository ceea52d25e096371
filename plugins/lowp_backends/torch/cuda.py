"""The backend `torch-cuda`."""

from lowp_backends.torch import make_backend
from lowp_kernels.plugin import require_gpu

require_gpu("torch")
backend = make_backend("torch-cuda", "cuda")
