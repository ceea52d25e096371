"""Casts. torch has no choice of rounding or of saturation."""

import torch

from lowp_kernels.plugin import FLOATS, INTEGERS, Backend, Format

_MORE = "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"


def _cast(x: torch.Tensor, *, dtype: torch.dtype | Format) -> torch.Tensor:
    if isinstance(dtype, Format):
        raise NotImplementedError(f"torch has no {dtype.name}")
    # With the same format, x.to() would return x itself.
    return x.clone() if dtype == x.dtype else x.to(dtype)


def register(backend: Backend) -> None:
    more = (name for name in _MORE if hasattr(torch, name))
    backend.kernel("cast", dtypes=(*FLOATS, *INTEGERS, *more))(_cast)
