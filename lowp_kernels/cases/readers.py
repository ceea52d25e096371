"""The arrays in a file, by name. Each is read only when it is called for, and once its header has
been held to the file's size and to the memory. A reader raises ValueError with the reason alone.
"""

import ast
import json
import math
import pickle
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np

from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import ALL_FORMATS, Array
from lowp_kernels.numbers.packing import FLOAT4, unpack_pairs
from lowp_kernels.support.memory import require_memory

Arrays = dict[str, Callable[[], Array]]

IMAGES = (".png", ".jpg", ".jpeg")
_LONGEST_HEADER = 1 << 27
_SAFETENSORS = {x._aliases[0].upper(): x.name for x in ALL_FORMATS.values() if x._bits != 6}
"""It does not say how 6-bit values are packed."""


def _check_claim(shape: Any, item_size: int, available: float = math.inf) -> int:
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"its header is damaged: it has the shape {shape}")
    if (size := math.prod(shape) * item_size) > available:
        raise ValueError(
            f"it is cut short: its header claims {size:,} bytes, and {available:,} follow"
        )
    require_memory(2 * size, f"its array of shape {tuple(shape)}")
    return size


def _header(file: IO[bytes], width: int, total: int) -> bytes:
    length = int.from_bytes(file.read(width), "little")
    if length > min(total - file.tell(), _LONGEST_HEADER):
        raise ValueError("it is cut short, or is not of the kind that its name says")
    return file.read(length)


def _npy(file: IO[bytes], total: int) -> Array:
    """NumPy's own reader allocates what a header claims, and refuses its own float8_e5m2."""
    start = file.read(8)
    if len(start) < 8 or not start.startswith(b"\x93NUMPY"):
        raise ValueError("it is not a .npy file")
    header = ast.literal_eval(_header(file, 2 if start[6] == 1 else 4, total).decode())
    dtype = np.dtype("float8_e5m2" if header["descr"][1:] == "f1" else header["descr"])
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    size = _check_claim(header["shape"], dtype.itemsize, total - file.tell())
    flat = np.frombuffer(file.read(size), dtype)
    return flat.reshape(header["shape"], order="F" if header["fortran_order"] else "C")


@contextmanager
def _read_npy(path: Path) -> Iterator[Arrays]:
    with path.open("rb") as file:
        yield {"": partial(_npy, file, path.stat().st_size)}


@contextmanager
def _read_npz(path: Path) -> Iterator[Arrays]:
    def member(info: zipfile.ZipInfo) -> Array:
        with archive.open(info) as file:
            return _npy(file, info.file_size)

    with zipfile.ZipFile(path) as archive:
        listed = (info for info in archive.infolist() if info.filename.endswith(".npy"))
        yield {info.filename.removesuffix(".npy"): partial(member, info) for info in listed}


@contextmanager
def _read_safetensors(path: Path) -> Iterator[Arrays]:
    """Its own library gives NumPy no float8."""

    def tensor(entry: Mapping[str, Any]) -> Array:
        if entry["dtype"] not in _SAFETENSORS:
            raise ValueError(f"it holds {entry['dtype']}, which is not a format of ours")
        dtype, (begin, end) = np.dtype(_SAFETENSORS[entry["dtype"]]), entry["data_offsets"]
        is_packed, shape = dtype == FLOAT4.dtype, entry["shape"]
        stored = [*shape[:-1], shape[-1] // 2] if is_packed else shape
        size = _check_claim(stored, dtype.itemsize, max(min(end, total - start) - begin, 0))
        file.seek(start + begin)
        found = np.frombuffer(file.read(size), dtype)
        return (unpack_pairs(found) if is_packed else found).reshape(shape)

    total = path.stat().st_size
    with path.open("rb") as file:
        text, start = _header(file, 8, total), file.tell()
        if not text.startswith(b"{"):
            raise ValueError("it is not a safetensors file")
        entries = json.loads(text).items()
        yield {name: partial(tensor, entry) for name, entry in entries if name != "__metadata__"}


def _tensors(found: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if is_tensor(found):
        yield name, found
    elif isinstance(found, Mapping | list | tuple):
        for key, value in found.items() if isinstance(found, Mapping) else enumerate(found):
            yield from _tensors(value, f"{name}.{key}" if name else str(key))


@contextmanager
def _read_torch(path: Path) -> Iterator[Arrays]:
    def array(tensor: Any) -> Array:
        _check_claim(list(tensor.shape), tensor.element_size())
        try:
            return as_numpy(tensor, "it").copy()
        except TypeError as error:
            raise ValueError(f"its tensor is not a dense one of real numbers ({error})") from None

    if find_spec("torch") is None:
        raise ValueError("that needs torch: pip install torch")
    import torch

    if torch.__version__ < "2.6":
        raise ValueError("that needs torch 2.6 or later, as older ones can run code from a file")
    try:
        found = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise ValueError(
            "it is damaged, or holds more than weights, and no code is ever unpickled: "
            "save the tensors alone, or a state_dict()"
        ) from None
    yield {name: partial(array, tensor) for name, tensor in _tensors(found)}


@contextmanager
def _read_image(path: Path) -> Iterator[Arrays]:
    """As (1, channels, height, width), and upright, as a viewer shows it."""
    if find_spec("PIL") is None:
        raise ValueError("that needs Pillow: pip install pillow")
    from PIL import Image, ImageOps, UnidentifiedImageError

    def pixels() -> Array:
        _check_claim((image.height, image.width), 4)
        upright = ImageOps.exif_transpose(image)
        if upright.mode not in ("L", "LA", "RGB", "RGBA", "I;16", "I"):
            colour = "RGBA" if upright.has_transparency_data else "RGB"
            upright = upright.convert("L" if upright.mode == "1" else colour)
        return np.moveaxis(np.atleast_3d(np.asarray(upright)), 2, 0)[None]

    try:
        image = Image.open(path, formats=("PNG", "JPEG"))
    except Image.DecompressionBombError:
        raise ValueError("its header claims too many pixels to be read") from None
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG or JPEG image") from None
    with image:
        yield {"": pixels}


READERS: dict[str, Callable[[Path], AbstractContextManager[Arrays]]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    **dict.fromkeys((".pt", ".pth"), _read_torch),
    **dict.fromkeys(IMAGES, _read_image),
}
