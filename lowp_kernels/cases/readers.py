"""The arrays in a file, by name, from the reader that the file's content calls for.

Each array is read only when it is called for, and if there is memory for it. A reader raises
ValueError with the reason alone.
"""

import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from lowp_kernels.cases.array_headers import NPY_MAGIC, Safetensors, read_npy, require_memory_for
from lowp_kernels.numbers.arrays import as_numpy, is_tensor
from lowp_kernels.numbers.formats import Array

Arrays = dict[str, Callable[[], Array]]
Reader = Callable[[Path], AbstractContextManager[Arrays]]


@contextmanager
def _read_npy(path: Path) -> Iterator[Arrays]:
    with path.open("rb") as file:
        yield {"": partial(read_npy, file, path.stat().st_size)}


@contextmanager
def _read_npz(path: Path) -> Iterator[Arrays]:
    def member(info: zipfile.ZipInfo) -> Array:
        with archive.open(info) as file:
            return read_npy(file, info.file_size)

    with zipfile.ZipFile(path) as archive:
        listed = (info for info in archive.infolist() if info.filename.endswith(".npy"))
        yield {info.filename.removesuffix(".npy"): partial(member, info) for info in listed}


@contextmanager
def _read_safetensors(path: Path) -> Iterator[Arrays]:
    with path.open("rb") as file:
        tensors = Safetensors(file, path.stat().st_size)
        yield {name: partial(tensors.read, name) for name in tensors.names}


def _tensors(found: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if is_tensor(found):
        yield name, found
    elif isinstance(found, Mapping | list | tuple):
        for key, value in found.items() if isinstance(found, Mapping) else enumerate(found):
            yield from _tensors(value, f"{name}.{key}" if name else str(key))


@contextmanager
def _read_torch(path: Path) -> Iterator[Arrays]:
    def array(tensor: Any) -> Array:
        require_memory_for(tensor.shape, tensor.element_size())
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
        require_memory_for((image.height, image.width), 4)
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


def _read_zip(path: Path) -> AbstractContextManager[Arrays]:
    """Both NumPy and torch save zip archives, and only torch's has a data.pkl."""
    with zipfile.ZipFile(path) as archive:
        is_torch = any(name.endswith("/data.pkl") for name in archive.namelist())
    return _read_torch(path) if is_torch else _read_npz(path)


_BY_BEGINNING: dict[bytes, Reader] = {
    # This is first, since the length that it starts with may look like any other beginning.
    rb".{4}\x00{4}\{": _read_safetensors,
    NPY_MAGIC: _read_npy,
    rb"PK\x03\x04": _read_zip,
    # Before its zip archives, torch began a file by pickling this number.
    rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19": _read_torch,
    rb"\x89PNG|\xff\xd8\xff": _read_image,
}
_BY_SUFFIX: dict[str, Reader] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    **dict.fromkeys((".pt", ".pth"), _read_torch),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), _read_image),
}
"""For a file whose beginning is damaged: the reader that it was meant for can say what is wrong."""
SUFFIXES = tuple(_BY_SUFFIX)


def _beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _reader_of(beginning: bytes) -> Reader | None:
    fitting = (pattern for pattern in _BY_BEGINNING if re.match(pattern, beginning, re.DOTALL))
    return _BY_BEGINNING.get(next(fitting, b""))


def is_data_file(path: Path) -> bool:
    """Say whether there is a file here that begins as one of the kinds that we read."""
    return path.is_file() and _reader_of(_beginning(path)) is not None


def is_image(path: Path) -> bool:
    """Say whether the file begins as a PNG or JPEG image does."""
    return _reader_of(_beginning(path)) is _read_image


def open_arrays(path: Path) -> AbstractContextManager[Arrays]:
    """Open a file of any kind that we read, whatever its name."""
    if not path.stat().st_size:
        raise ValueError("it is empty")
    if (beginning := _beginning(path)).startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer: fetch the file itself with `git lfs pull`")
    if reader := _reader_of(beginning) or _BY_SUFFIX.get(path.suffix.lower()):
        return reader(path)
    raise ValueError("it is not a .npy, .npz, safetensors, torch, PNG or JPEG file")
