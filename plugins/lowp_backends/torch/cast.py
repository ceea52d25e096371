"""The torch peer's cast. torch has no choice of rounding or of saturation."""

import torch

from lowp_kernels.plugin import BUILT_IN, INTEGERS, Backend


def _cast(x: torch.Tensor, *, dtype: torch.dtype) -> torch.Tensor:
    # With the same format, x.to() would return x itself.
    return x.clone() if dtype == x.dtype else x.to(dtype)


def register(backend: Backend) -> None:
    formats = [name for name in BUILT_IN["cast"].dtypes if hasattr(torch, name)]
    targets = [name for name in formats if name == "uint8" or name not in INTEGERS]
    backend.kernel(BUILT_IN["cast"], dtypes=formats, targets=targets)(_cast)
