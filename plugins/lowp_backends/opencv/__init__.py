"""OpenCV's resize as a peer, for the calls where it defines the same result."""

from importlib.util import find_spec

if find_spec("cv2") is None:
    raise ImportError("OpenCV is not installed: pip install opencv-python-headless")

import cv2
import numpy as np

from lowp_backends.shared import Array, Shape
from lowp_kernels.plugin import BUILT_IN, Backend, get_num_threads

backend = Backend("opencv", description=f"OpenCV {cv2.__version__}")

_FLAGS = {
    "nearest": cv2.INTER_NEAREST,
    "nearest-exact": cv2.INTER_NEAREST_EXACT,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}


@backend.kernel(BUILT_IN["interpolate"], dtypes=["uint8", "float32", "float64"])
def _interpolate(x: Array, *, size: Shape, mode: str) -> Array:
    if x.ndim != 4:
        raise NotImplementedError("OpenCV resizes in two dimensions only")
    if mode == "area" and (x.shape[2] % size[0] or x.shape[3] % size[1]):
        raise NotImplementedError(
            "OpenCV's area is the same only when it shrinks by a whole factor"
        )
    if cv2.getNumThreads() != get_num_threads():
        cv2.setNumThreads(get_num_threads())
    images, channels = x.shape[:2]
    # Up to four interleaved channels are resized as one image, and others plane by plane.
    if 1 < channels <= 4 and x.strides[1] == x.itemsize:
        pixels = np.empty((images, *size, channels), x.dtype)
        for image, result in zip(x.transpose(0, 2, 3, 1), pixels, strict=True):
            cv2.resize(image, size[::-1], result, interpolation=_FLAGS[mode])
        return pixels.transpose(0, 3, 1, 2)
    out = np.empty((images, channels, *size), x.dtype)
    for plane in np.ndindex(images, channels):
        cv2.resize(x[plane], size[::-1], out[plane], interpolation=_FLAGS[mode])
    return out
