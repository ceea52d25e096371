"""Read .npy and safetensors files, whose headers are parsed here and not by their libraries.

Every field is validated before it is used, and no memory is taken on a header's word alone. A bad
file raises ValueError with the reason, to which the caller adds the file's name.
"""

import ast
import json
import math
import re
import reprlib
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import numpy as np

from lowp_kernels.cases.label import MOST_AXES
from lowp_kernels.numbers.formats import FORMATS, Array
from lowp_kernels.numbers.packing import FLOAT4, unpack_pairs
from lowp_kernels.support.memory import require_memory

NPY_MAGIC = b"\x93NUMPY"
_LONGEST_NPY_HEADER = 1 << 16  # Parsing is slow, and an array of numbers needs a hundredth of this.
_LONGEST_SAFETENSORS_HEADER = 100_000_000  # The format's limit.
_SAFETENSORS = {x._aliases[0].upper(): x.name for x in FORMATS.values() if x._bits != 6}
"""Our name for each safetensors code, such as `BF16`. 6-bit ones have no defined packing."""


def require_memory_for(shape: Sequence[int], item_size: int) -> None:
    """Raise ValueError unless there is room for an array of this shape and for one copy of it."""
    require_memory(2 * math.prod(shape) * item_size, f"its array of shape {tuple(shape)}")


def _damaged(field: str, value: object) -> ValueError:
    return ValueError(f"its header is damaged: it has the {field} {reprlib.repr(value)}")


def _are_sizes(values: object) -> bool:
    return isinstance(values, list | tuple) and all(
        type(value) is int and 0 <= value < 2**63 for value in values
    )


def _require_fields(header: object, *fields: str) -> None:
    """Require that one array's header has these fields, and a shape that NumPy can hold."""
    header = header if isinstance(header, dict) else {}
    for field in ("shape", *fields):
        if field not in header:
            raise ValueError(f"its header is damaged: it gives no {field}")
    shape = header["shape"]
    # NumPy needs the size in bytes to be under 2^63, counting the other axes even if one is empty.
    # 2^58 elements leave room for the widest number, of 32 bytes.
    if not _are_sizes(shape) or len(shape) > MOST_AXES or math.prod(filter(None, shape)) >= 2**58:
        raise _damaged("shape", shape)


def _read_header(file: IO[bytes], width: int, file_size: int, longest: int) -> bytes:
    """Read a length of `width` bytes, and then the header of that length."""
    length = int.from_bytes(file.read(width), "little")
    if length > file_size - file.tell():
        raise ValueError("it is cut short, or is not of the kind that its name says")
    if length > longest:
        raise ValueError(f"its header has {length:,} bytes, and the limit is {longest:,}")
    return file.read(length)


def _read_values(
    file: IO[bytes], shape: Sequence[int], dtype: np.dtype[np.generic], available: int
) -> Array:
    """Read the values of an array as one row, if the `available` bytes hold them."""
    size = math.prod(shape) * dtype.itemsize
    if size <= available:
        require_memory_for(shape, dtype.itemsize)
        data = file.read(size)
        available = len(data)  # An archive may promise more bytes for a member than it has.
        if available == size:
            return np.frombuffer(data, dtype)
    raise ValueError(f"it is cut short: its header claims {size:,} bytes, and {available:,} follow")


def _npy_dtype(description: object) -> np.dtype[np.generic]:
    if isinstance(description, list):
        raise ValueError("it holds records with named fields, and not real numbers")
    dtype: np.dtype[np.generic] = np.dtype("V0")  # It has no size, and so is refused below.
    if isinstance(description, str) and re.fullmatch(r"[<>|=]?[A-Za-z?][\w\[\]]*", description):
        with suppress(TypeError, ValueError):
            # NumPy saves float8_e5m2 as "<f1", which it cannot parse.
            dtype = np.dtype("float8_e5m2" if description[1:] == "f1" else description)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    if not dtype.itemsize:
        raise _damaged("format", description)
    return dtype


def read_npy(file: IO[bytes], file_size: int) -> Array:
    """Read the array of a .npy file.

    NumPy's own reader allocates whatever a header claims, and refuses the float8_e5m2 it saves.
    """
    start = file.read(8)  # Six bytes of magic, and the major and minor version.
    if len(start) < 8 or not start.startswith(NPY_MAGIC):
        raise ValueError("it is not a .npy file")
    if (version := start[6]) not in (1, 2, 3):
        raise _damaged("version", version)
    text = _read_header(file, 2 if version == 1 else 4, file_size, _LONGEST_NPY_HEADER)
    with warnings.catch_warnings(action="ignore"):  # Damaged text makes Python's parser warn.
        try:
            header = ast.literal_eval(text.decode(errors="replace"))
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            raise _damaged("text", text.strip()) from None
        _require_fields(header, "descr", "fortran_order")
        dtype = _npy_dtype(header["descr"])
    if not isinstance(is_fortran := header["fortran_order"], bool):
        raise _damaged("fortran_order", is_fortran)
    values = _read_values(file, header["shape"], dtype, file_size - file.tell())
    return values.reshape(header["shape"], order="F" if is_fortran else "C")


def _without_repeats(pairs: Sequence[tuple[str, object]]) -> dict[str, object]:
    """Make a JSON object into a dict, where `json` would keep the last value of a repeated key."""
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has {reprlib.repr(key)} twice")
    return members


class Safetensors:
    """An open safetensors file. The safetensors library would give NumPy no float8."""

    def __init__(self, file: IO[bytes], file_size: int) -> None:
        text = _read_header(file, 8, file_size, _LONGEST_SAFETENSORS_HEADER)
        if not text.startswith(b"{"):
            raise ValueError("it is not a safetensors file")
        try:
            self._entries = json.loads(text.decode(), object_pairs_hook=_without_repeats)
        except (RecursionError, ValueError) as error:
            raise ValueError(f"its header is damaged: {error}") from None
        self._file = file
        self._data_start, self._data_size = file.tell(), file_size - file.tell()
        self.names = [name for name in self._entries if name != "__metadata__"]

    def read(self, name: str) -> Array:
        """Read one tensor. The entries of the others may be damaged, or of formats that we lack."""
        entry = self._entries[name]
        _require_fields(entry, "dtype", "data_offsets")
        shape, code, offsets = entry["shape"], entry["dtype"], entry["data_offsets"]
        if not isinstance(code, str) or code not in _SAFETENSORS:
            raise ValueError(f"it holds {reprlib.repr(code)}, which is not a format of ours")
        if not (_are_sizes(offsets) and len(offsets) == 2):
            raise _damaged("data_offsets", offsets)
        begin, end = offsets
        dtype = np.dtype(_SAFETENSORS[code])
        is_packed = dtype == FLOAT4.dtype
        if math.prod(shape) * (4 if is_packed else 8 * dtype.itemsize) != 8 * (end - begin):
            raise ValueError(
                f"its header is damaged: {code} of shape {shape} does not fill "
                f"the data_offsets {offsets} exactly"
            )
        self._file.seek(self._data_start + min(begin, self._data_size))
        stored_shape = [end - begin] if is_packed else shape
        values = _read_values(self._file, stored_shape, dtype, max(self._data_size - begin, 0))
        return (unpack_pairs(values) if is_packed else values).reshape(shape)
