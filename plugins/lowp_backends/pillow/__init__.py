"""Pillow's resize as a peer, for the calls where it defines the same result.

Its times include the copies between arrays and Pillow's own images.
"""

from importlib.util import find_spec

if find_spec("PIL") is None:
    raise ImportError("Pillow is not installed: pip install pillow")

import numpy as np
import PIL
from PIL import Image

from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, Backend

backend = Backend("pillow", description=f"Pillow {PIL.__version__}")

# By mode and `antialias`. Pillow's bilinear and bicubic filters always antialias.
_FILTERS = {
    ("nearest-exact", False): Image.Resampling.NEAREST,
    ("bilinear", True): Image.Resampling.BILINEAR,
    ("bicubic", True): Image.Resampling.BICUBIC,
}


@backend.kernel(BUILT_IN["interpolate"], dtypes=["uint8", "float32"])
def _interpolate(x: Array, *, size: Shape, mode: str, antialias: bool) -> Array:
    if x.ndim != 4 or (mode, antialias) not in _FILTERS:
        raise NotImplementedError("Pillow has only 2-d nearest-exact and the antialiased modes")

    def resize(array: Array) -> Array:
        return np.asarray(
            Image.fromarray(array).resize((size[1], size[0]), _FILTERS[mode, antialias])
        )

    out = np.empty_like(x, shape=(*x.shape[:2], *size))
    # Only interleaved RGB is resized as one image. Pillow would take two or four channels as having
    # alpha, and premultiply them.
    if x.dtype == np.uint8 and x.shape[1] == 3 and x.strides[1] == 1:
        for image, result in zip(x.transpose(0, 2, 3, 1), out.transpose(0, 2, 3, 1), strict=True):
            result[...] = resize(image)
    else:
        for plane in np.ndindex(x.shape[:2]):
            out[plane] = resize(x[plane])
    return out
