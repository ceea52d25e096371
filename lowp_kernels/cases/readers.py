"""Open a data file of any type that `--input` takes: NumPy, safetensors, torch, PNG or JPEG.

A bad file raises ValueError with the reason, to which the caller adds the file's name.
"""

import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from lowp_kernels.cases.array_headers import NPY_MAGIC, Safetensors, read_npy, require_memory_for
from lowp_kernels.numbers.arrays import as_numpy
from lowp_kernels.numbers.formats import Array

if TYPE_CHECKING:
    from torch import Tensor

Arrays = dict[str, Callable[[], Array]]
"""For each array's name, a function that reads it while the file is open. "" names a lone array."""
_Reader = Callable[[IO[bytes], Path], Arrays]


def _list_npy(file: IO[bytes], path: Path) -> Arrays:
    return {"": partial(read_npy, file, path.stat().st_size)}


def _list_npz(file: IO[bytes], path: Path) -> Arrays:
    def read(member: zipfile.ZipInfo) -> Array:
        with archive.open(member) as content:
            return read_npy(content, member.file_size)

    archive = zipfile.ZipFile(file)
    members = (x for x in archive.infolist() if x.filename.endswith(".npy"))
    return {member.filename.removesuffix(".npy"): partial(read, member) for member in members}


def _list_safetensors(file: IO[bytes], path: Path) -> Arrays:
    tensors = Safetensors(file, path.stat().st_size)
    return {name: partial(tensors.read, name) for name in tensors.names}


def _list_torch(file: IO[bytes], path: Path) -> Arrays:
    def read(tensor: "Tensor") -> Array:
        require_memory_for(tensor.shape, tensor.element_size())
        try:
            return as_numpy(tensor, "it").copy()
        except TypeError as error:
            raise ValueError(f"its tensor is not a dense one of real numbers ({error})") from None

    def tensors_in(tree: object, name: str) -> Iterator[tuple[str, Callable[[], Array]]]:
        if isinstance(tree, torch.Tensor):
            yield name, partial(read, tree)
        elif isinstance(tree, Mapping | list | tuple):
            for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
                yield from tensors_in(branch, f"{name}.{key}" if name else str(key))

    if find_spec("torch") is None:
        raise ValueError("that needs torch: pip install torch")
    import torch

    if torch.__version__ < "2.6":
        raise ValueError("that needs torch 2.6 or later, as older ones can run code from a file")
    try:
        saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise ValueError(
            "it is damaged, or holds more than weights, and no code is ever unpickled: "
            "save the tensors alone, or a state_dict()"
        ) from None
    return dict(tensors_in(saved, ""))


def _list_image(file: IO[bytes], path: Path) -> Arrays:
    def read() -> Array:
        """Give the pixels as (1, channels, height, width), and upright, as a viewer shows them."""
        require_memory_for((image.height, image.width), 4)  # A pixel has at most 4 bytes.
        upright = ImageOps.exif_transpose(image)
        if upright.mode not in ("L", "LA", "RGB", "RGBA", "I;16", "I"):
            colour = "RGBA" if upright.has_transparency_data else "RGB"
            upright = upright.convert("L" if upright.mode == "1" else colour)
        return np.moveaxis(np.atleast_3d(np.asarray(upright)), 2, 0)[None]

    if find_spec("PIL") is None:
        raise ValueError("that needs Pillow: pip install pillow")
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(file, formats=("PNG", "JPEG"))
    except Image.DecompressionBombError:
        raise ValueError("its header claims too many pixels to be read") from None
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG or JPEG image") from None
    return {"": read}


def _list_zip(file: IO[bytes], path: Path) -> Arrays:
    # Both NumPy and torch save zip archives, and only torch's has a data.pkl.
    is_torch = any(name.endswith("/data.pkl") for name in zipfile.ZipFile(file).namelist())
    return _list_torch(file, path) if is_torch else _list_npz(file, path)


_BY_BEGINNING: dict[bytes, _Reader] = {
    # safetensors has an 8-byte length and then JSON. It is tried first, since the low bytes of that
    # length may look like any other beginning.
    rb".{4}\x00{4}\{": _list_safetensors,
    NPY_MAGIC: _list_npy,
    rb"PK\x03\x04": _list_zip,
    # Before its zip archives, torch began a file by pickling this number.
    rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19": _list_torch,
    rb"\x89PNG|\xff\xd8\xff": _list_image,
}
_BY_SUFFIX: dict[str, _Reader] = {
    ".npy": _list_npy,
    ".npz": _list_npz,
    ".safetensors": _list_safetensors,
    **dict.fromkeys((".pt", ".pth"), _list_torch),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), _list_image),
}
"""For a file whose beginning is damaged: the reader that it was meant for can say what is wrong."""
SUFFIXES = tuple(_BY_SUFFIX)


def _reader_by_content(path: Path) -> _Reader | None:
    with path.open("rb") as file:
        beginning = file.read(64)
    fitting = (x for pattern, x in _BY_BEGINNING.items() if re.match(pattern, beginning, re.DOTALL))
    return next(fitting, None)


def is_data_file(path: Path) -> bool:
    return path.is_file() and _reader_by_content(path) is not None


def is_image(path: Path) -> bool:
    return _reader_by_content(path) is _list_image


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    """Open a file, whatever its name, and list its arrays. Each is read only when asked for."""
    if not path.stat().st_size:  # Also true of a pipe, on which `open` would wait.
        raise ValueError("it is empty")
    with path.open("rb") as file:
        if file.peek().startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer: fetch the file itself with `git lfs pull`")
        reader = _reader_by_content(path) or _BY_SUFFIX.get(path.suffix.lower())
        if not reader:
            raise ValueError("it is not a .npy, .npz, safetensors, torch, PNG or JPEG file")
        yield reader(file, path)
