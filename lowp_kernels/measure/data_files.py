"""Users' data files as a case's input."""

import math
import os
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import numpy as np

from lowp_kernels.formats import DTYPES, FORMATS, Array
from lowp_kernels.measure.label import FILE
from lowp_kernels.measure.readers import IMAGES, READERS
from lowp_kernels.ops.cast import CAST
from lowp_kernels.ops.definition import Shape
from lowp_kernels.support.memory import require_memory
from lowp_kernels.support.names import one_line, suggestion

SUFFIXES = tuple(READERS)
_SHOWN = 8


def names_a_file(text: str) -> bool:
    """No kind of input has any of these marks."""
    return bool({".", "/"} & set(text)) and not text.startswith(FILE)


def kind_of(text: str) -> str:
    return FILE + quote(os.fsencode(text.removeprefix("./")), safe=":")


def _path_in(kind: str) -> str:
    return os.fsdecode(unquote_to_bytes(kind.removeprefix(FILE)))


def _read(path: Path, name: str, raw_format: str | None) -> Array:
    if path.suffix.lower() not in READERS:
        raise ValueError(f"its name must end in one of {', '.join(SUFFIXES)}")
    if not path.stat().st_size:
        raise ValueError("it is empty")
    with READERS[path.suffix.lower()](path) as found:
        if not found:
            raise ValueError("it holds no array")
        if name and name not in found:
            hint = suggestion(name, found) if "" not in found else "Its only one has no name."
            raise ValueError(f"it has no array {name!r}. {hint}")
        if not name and len(found) > 1:
            listed = ", ".join([*found][:_SHOWN]) + ", …" * (len(found) > _SHOWN)
            example = f"--input {path}:{next(iter(found))}"
            raise ValueError(
                f"it holds {len(found)} arrays ({listed}). Choose one, as in {example}"
            )
        array = found[name or next(iter(found))]()
    if array.dtype.kind == "V" and array.dtype.type is np.void and not array.dtype.names:
        # NumPy saves the formats of ml_dtypes as raw bytes, and only bfloat16 has two.
        if array.itemsize == 1 and not (raw_format or "").startswith("float8"):
            raise ValueError("it holds raw single bytes: give their format, as in --dtype e4m3")
        array = array.view({1: raw_format, 2: "bfloat16"}.get(array.itemsize) or array.dtype)
    array = array.astype(np.uint8) if array.dtype == np.bool_ else array
    if array.dtype.name not in DTYPES:
        raise ValueError(f"it holds {array.dtype}, and not real numbers")
    return np.asarray(array, DTYPES[array.dtype.name], order="C")


@lru_cache(maxsize=1)
def _cached(path: Path, name: str, raw_format: str | None, stamp: tuple[int, int]) -> Array:
    return _read(path, name, raw_format)


def read_data(kind: str, raw_format: str | None) -> Array:
    """Raises ValueError that names the file."""
    text, name = _path_in(kind), ""
    if not Path(text).expanduser().exists() and ":" in text:
        text, _, name = text.rpartition(":")
    path = Path(text).expanduser()
    try:
        facts = path.stat()
        return _cached(path, name, raw_format, (facts.st_ino, facts.st_mtime_ns))
    except ValueError as error:
        reason = str(error)
    except OSError as error:
        reason = error.strerror or f"it is cut short or damaged ({error})"
    except Exception as error:  # Each library has errors of its own for a damaged file.
        reason = f"it is cut short or damaged ({one_line(error)[:200]})"
    raise ValueError(f"cannot read {path}: {reason}")


def data_for(kind: str, dtype: str, shape: Shape) -> Array:
    """In this shape, and correctly rounded to this format."""
    data, text = read_data(kind, dtype), _path_in(kind)
    if data.size != math.prod(shape):
        raise ValueError(f"{text} has shape {data.shape}, which does not fill {shape}")
    if data.dtype.name != dtype:
        if dtype not in FORMATS:
            raise ValueError(f"{text} is {data.dtype.name}, and cannot be converted to {dtype}")
        is_same_size = data.itemsize == DTYPES[dtype].itemsize <= 2 and dtype != "uint8"
        if is_same_size and data.dtype.kind in "iu" and not text.lower().endswith(IMAGES):
            raise ValueError(
                f"{text} holds {data.dtype.name}, which may be numbers or the bits of {dtype}: "
                f"save x.astype({dtype!r}) or x.view({dtype!r})"
            )
        require_memory(16 * data.size, f"converting {text}")
        data = CAST.reference(CAST.bind(data.dtype, data.shape, dtype), data).rounded
    return data.reshape(shape)
