"""Casts. torch has no choice of rounding or of saturation."""

import torch

from lowp_kernels.plugin import FLOATS, INTEGERS, Backend


def _cast(x: torch.Tensor, *, dtype: torch.dtype) -> torch.Tensor:
    # With the same format, x.to() would return x itself.
    return x.clone() if dtype == x.dtype else x.to(dtype)


def register(backend: Backend) -> None:
    backend.kernel("cast", dtypes=FLOATS + INTEGERS)(_cast)
