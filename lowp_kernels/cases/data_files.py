"""Users' data files as a case's input."""

import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import numpy as np

from lowp_kernels.accuracy.exact import exact_from
from lowp_kernels.cases.label import FILE
from lowp_kernels.cases.readers import SUFFIXES, Arrays, is_image, open_arrays
from lowp_kernels.numbers.formats import ALL_FLOATS, ALL_FORMATS, DTYPES, Array
from lowp_kernels.ops.op import Shape
from lowp_kernels.support.memory import require_memory
from lowp_kernels.support.names import listing, one_line, suggestion
from lowp_kernels.support.status import warn

_SHOWN = 8
_ONE_BYTE = [name for name in ALL_FLOATS if DTYPES[name].itemsize == 1]


def file_input(text: str) -> str:
    return FILE + quote(os.fsencode(text.removeprefix("./")), safe=":")


def file_text(kind: str) -> str:
    """An id's `file:…`, back as the PATH[:NAME] that was typed."""
    return os.fsdecode(unquote_to_bytes(kind.removeprefix(FILE)))


def split_name(text: str) -> tuple[Path, str | None]:
    """Split FILE[:NAME] into the file's path and the array's name. Both may have colons in them.

    The file is the longest one that exists. If none does, it is a guess for the message to name.
    """
    text = os.path.expanduser(text)  # noqa: PTH111 - Path's raises for a user who does not exist.
    ends = [*(colon.start() for colon in re.finditer(":", text)), len(text)]
    existing = (end for end in reversed(ends) if os.path.lexists(text[:end]))
    likely = (end for end in ends if text[:end].lower().endswith(SUFFIXES))
    end = next(chain(existing, likely), ends[0] or len(text))
    return Path(text[:end]), text[end + 1 :] if end < len(text) else None


def names_a_file(text: str) -> bool:
    """Say whether the text is FILE[:NAME] for a file that exists."""
    return os.path.isfile(split_name(text)[0])  # noqa: PTH113 - Path's raises for a long name.


@contextmanager
def _opened(kind: str) -> Iterator[tuple[Path, Arrays, str | None]]:
    """The file, its arrays, and the name that was asked for. Raises ValueError that names it."""
    path, name = split_name(file_text(kind))
    try:
        with open_arrays(path) as found:
            if not found:
                raise ValueError("it holds no array")
            yield path, found, name
        return
    except ValueError as error:
        reason = str(error)
    except OSError as error:
        reason = error.strerror or f"it is cut short or damaged ({error})"
    except Exception as error:  # Each library has errors of its own for a damaged file.
        reason = f"it is cut short or damaged ({one_line(error)[:200]})"
    raise ValueError(f"cannot read {path}: {reason}")


def _some(names: Collection[str]) -> str:
    return ", ".join([*names][:_SHOWN]) + ", …" * (len(names) > _SHOWN)


def _matches(kind: str) -> dict[tuple[str, ...], str]:
    """The arrays that `FILE:PATTERN` names, by the text that its `*` and `?` stand for in each."""
    if not kind.startswith(FILE):
        return {(): kind}
    with _opened(kind) as (_, found, name):
        if not name or name in found or not {"*", "?"} & set(name):
            return {(): kind}
        pattern = "(?s)" + re.escape(name).replace(r"\*", "(.*)").replace(r"\?", "(.)")
        if not (fitting := list(filter(None, (re.fullmatch(pattern, own) for own in found)))):
            raise ValueError(f"none of its arrays ({_some(found)}) matches {name!r}")
    file = file_text(kind).removesuffix(name)
    return {match.groups(): file_input(file + match[0]) for match in fitting}


def expand_patterns(kinds: Sequence[str]) -> list[list[str]]:
    """The inputs, once for each match. Several patterns are paired where they match alike."""
    found = list(map(_matches, kinds))
    patterns = [one for one in found if () not in one]
    first = patterns[0] if patterns else {(): ""}
    keys: list[tuple[str, ...]] = [key for key in first if all(key in one for one in patterns)]
    if not keys:
        raise ValueError(f"{listing(map(file_text, kinds))} have no * that matches the same text")
    for kind in (one[key] for one in patterns for key in one if key not in keys):
        warn(f"{file_text(kind)} is left out, as another pattern has no match for it")
    return [[one.get(key) or one[()] for one in found] for key in keys]


def _as_numbers(array: Array, raw_format: str | None) -> Array:
    if array.dtype.kind == "V" and array.dtype.type is np.void and not array.dtype.names:
        # NumPy saves the formats of ml_dtypes as raw bytes, and only bfloat16 has two.
        if array.itemsize == 1 and raw_format not in _ONE_BYTE:
            raise ValueError("it holds raw single bytes: give their format, as in --dtype e4m3")
        array = array.view({1: raw_format, 2: "bfloat16"}.get(array.itemsize) or array.dtype)
    array = array.astype(np.uint8) if array.dtype == np.bool_ else array
    if array.dtype.name not in DTYPES:
        raise ValueError(f"it holds {array.dtype}, and not real numbers")
    return np.asarray(array, DTYPES[array.dtype.name], order="C")


def read_data(kind: str, raw_format: str | None) -> Array:
    with _opened(kind) as (path, found, name):
        if name and name not in found:
            hint = suggestion(name, found) if "" not in found else "Its only one has no name."
            raise ValueError(f"it has no array {name!r}. {hint}")
        if name not in found and len(found) > 1:
            example = f"--input {path}:{next(iter(found))}, or several by a pattern with *"
            raise ValueError(
                f"it holds {len(found)} arrays ({_some(found)}). Choose one, as in {example}"
            )
        read = found[name] if name in found else next(iter(found.values()))
        return _as_numbers(read(), raw_format)


def data_for(kind: str, dtype: str, shape: Shape) -> Array:
    """In this shape, and correctly rounded to this format."""
    data, text = read_data(kind, dtype), file_text(kind)
    if data.size != math.prod(shape):
        raise ValueError(f"{text} has shape {data.shape}, which does not fill {shape}")
    if data.dtype.name != dtype:
        if not ALL_FORMATS[dtype]._is_rounded and data.dtype.kind not in "iu":
            raise ValueError(f"{text} is {data.dtype.name}, and cannot be converted to {dtype}")
        is_same_size = data.itemsize == np.dtype(dtype).itemsize <= 2 and dtype in ALL_FLOATS
        if is_same_size and data.dtype.kind in "iu" and not is_image(split_name(text)[0]):
            raise ValueError(
                f"{text} holds {data.dtype.name}, which may be numbers or the bits of {dtype}: "
                f"save x.astype({dtype!r}) or x.view({dtype!r})"
            )
        require_memory(16 * data.size, f"converting {text}")
        data = exact_from(data, ALL_FORMATS[dtype]).rounded
    return data.reshape(shape)
