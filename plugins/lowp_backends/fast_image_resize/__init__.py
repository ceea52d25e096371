"""fast_image_resize as a peer, through its Python package, for antialiased uint8.

The measured times include the copies between NumPy arrays and the library's own images.
"""

from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec

if find_spec("cykooz_resizer") is None:
    raise ImportError("fast_image_resize is not installed: pip install 'cykooz.resizer>=4'")

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, Backend

_about = f"fast_image_resize, in cykooz.resizer {version('cykooz.resizer')}"
backend = Backend("fast-image-resize", description=_about)

_FILTERS = {"bilinear": FilterType.bilinear, "bicubic": FilterType.catmull_rom}
_PIXELS = PixelType.U8, PixelType.U8x2, PixelType.U8x3, PixelType.U8x4


def prepare(pixels: Array, size: Shape, mode: str) -> Callable[[], ImageData]:
    """Copy in an image of shape (height, width, channels). Return a function that resizes it."""
    height, width, channels = pixels.shape
    source = ImageData(width, height, _PIXELS[channels - 1], pixels.tobytes())
    target = ImageData(size[1], size[0], _PIXELS[channels - 1])
    options = ResizeOptions(ResizeAlg.convolution(_FILTERS[mode]), use_alpha=False)
    resizer = Resizer()

    def resize() -> ImageData:
        resizer.resize(source, target, options)
        return target

    return resize


@backend.kernel(BUILT_IN["interpolate"], dtypes=["uint8"])
def _interpolate(x: Array, *, size: Shape, mode: str, antialias: bool) -> Array:
    if not antialias:
        raise NotImplementedError("fast_image_resize is a peer for the antialiased modes only")
    out = np.empty_like(x, shape=(*x.shape[:2], *size))
    # Interleaved channels are resized together, and others one by one.
    step = x.shape[1] if x.shape[1] <= len(_PIXELS) and x.strides[1] == 1 else 1
    for image, result in zip(x.transpose(0, 2, 3, 1), out.transpose(0, 2, 3, 1), strict=True):
        for first in range(0, x.shape[1], step):
            part = np.s_[..., first : first + step]
            resized = prepare(image[part], size, mode)().get_buffer()
            result[part] = np.frombuffer(resized, np.uint8).reshape(*size, step)
    return out
