"""Users' data files as a case's input: find the arrays that `FILE[:NAME]` names, and convert them.

A `kind` here is a kind of input as an id spells it, such as `file:weights.npz:bias`.
"""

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
from lowp_kernels.numbers.formats import ALL_FLOATS, DTYPES, FORMATS, Array
from lowp_kernels.ops.op import Shape
from lowp_kernels.support.memory import require_memory
from lowp_kernels.support.names import listing, one_line, suggestion
from lowp_kernels.support.status import warn

_MOST_NAMES_SHOWN = 8


def file_input(text: str) -> str:
    """Turn FILE[:NAME], as it was typed, into a kind of input. `file_text` is the inverse."""
    return FILE + quote(os.fsencode(text.removeprefix("./")), safe=":")


def file_text(kind: str) -> str:
    return os.fsdecode(unquote_to_bytes(kind.removeprefix(FILE)))


def _split_name(text: str) -> tuple[Path, str | None]:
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
    return os.path.isfile(_split_name(text)[0])  # noqa: PTH113 - Path's raises for a long name.


@contextmanager
def _opened(kind: str) -> Iterator[tuple[Path, Arrays, str | None]]:
    """Give the file's path, its arrays and the NAME. Any error becomes a ValueError naming it."""
    path, name = _split_name(file_text(kind))
    try:
        with open_arrays(path) as arrays:
            if not arrays:
                raise ValueError("it holds no array")
            yield path, arrays, name
        return
    except ValueError as error:
        reason = str(error)
    except OSError as error:
        reason = error.strerror or f"it is cut short or damaged ({error})"
    except Exception as error:  # Each library has errors of its own for a damaged file.
        reason = f"it is cut short or damaged ({one_line(error)[:200]})"
    raise ValueError(f"cannot read {path}: {reason}")


def _first_few(names: Collection[str]) -> str:
    listed = ", ".join([*names][:_MOST_NAMES_SHOWN])
    return f"{listed}, …" if len(names) > _MOST_NAMES_SHOWN else listed


def _matches(kind: str) -> dict[tuple[str, ...], str]:
    """Find the inputs that `FILE:PATTERN` names, keyed by the texts that its `*` and `?` match.

    An input that is no pattern gives itself, under the empty key.
    """
    if not kind.startswith(FILE):
        return {(): kind}
    with _opened(kind) as (_, arrays, name):
        if not name or name in arrays or not {"*", "?"} & set(name):
            return {(): kind}
        pattern = "(?s)" + re.escape(name).replace(r"\*", "(.*)").replace(r"\?", "(.)")
        matches = [match for key in arrays if (match := re.fullmatch(pattern, key))]
        if not matches:
            raise ValueError(f"none of its arrays ({_first_few(arrays)}) matches {name!r}")
    file = file_text(kind).removesuffix(name)
    return {match.groups(): file_input(file + match[0]) for match in matches}


def expand_patterns(kinds: Sequence[str]) -> list[list[str]]:
    """Repeat the inputs for each match of their patterns, pairing `f:*.x` with `f:*.w` by `*`."""
    matches = list(map(_matches, kinds))
    patterns = [x for x in matches if () not in x]
    if not patterns:
        return [list(kinds)]
    shared = [key for key in patterns[0] if all(key in x for x in patterns)]
    if not shared:
        raise ValueError(f"{listing(map(file_text, kinds))} have no * that matches the same text")
    for kind in (x[key] for x in patterns for key in x if key not in shared):
        warn(f"{file_text(kind)} is left out, as another pattern has no match for it")
    return [[x.get(key) or x[()] for x in matches] for key in shared]


def _as_numbers(array: Array, raw_format: str | None) -> Array:
    if array.dtype.type is np.void and not array.dtype.names:
        # NumPy saves the formats of ml_dtypes as raw bytes, and only bfloat16 has two.
        one_byte_floats = [name for name in ALL_FLOATS if DTYPES[name].itemsize == 1]
        if array.itemsize == 1 and raw_format not in one_byte_floats:
            raise ValueError("it holds raw single bytes: give their format, as in --dtype e4m3")
        array = array.view({1: raw_format, 2: "bfloat16"}.get(array.itemsize) or array.dtype)
    array = array.astype(np.uint8) if array.dtype == np.bool_ else array
    if array.dtype.name not in DTYPES:
        raise ValueError(f"it holds {array.dtype}, and not real numbers")
    return np.asarray(array, DTYPES[array.dtype.name], order="C")


def read_data(kind: str, raw_format: str | None) -> Array:
    """Read an array as it is stored. `raw_format` is its format if the file has only raw bytes."""
    with _opened(kind) as (path, arrays, name):
        if name and name not in arrays:
            hint = "Its only one has no name." if "" in arrays else suggestion(name, arrays)
            raise ValueError(f"it has no array {name!r}. {hint}")
        first = next(iter(arrays))
        if name not in arrays and len(arrays) > 1:
            raise ValueError(
                f"it holds {len(arrays)} arrays ({_first_few(arrays)}). "
                f"Choose one, as in --input {path}:{first}, or several by a pattern with *"
            )
        return _as_numbers(arrays[name if name in arrays else first](), raw_format)


def data_for(kind: str, dtype: str, shape: Shape) -> Array:
    """Read an array, give it this shape, and round it correctly to this format."""
    data, text = read_data(kind, dtype), file_text(kind)
    if data.size != math.prod(shape):
        raise ValueError(f"{text} has shape {data.shape}, which does not fill {shape}")
    if data.dtype.name != dtype:
        if not FORMATS[dtype]._is_rounded and data.dtype.kind not in "iu":
            raise ValueError(f"{text} is {data.dtype.name}, and cannot be converted to {dtype}")
        is_same_size = data.itemsize == np.dtype(dtype).itemsize <= 2 and dtype in ALL_FLOATS
        if is_same_size and data.dtype.kind in "iu" and not is_image(_split_name(text)[0]):
            raise ValueError(
                f"{text} holds {data.dtype.name}, which may be numbers or the bits of {dtype}: "
                f"save x.astype({dtype!r}) or x.view({dtype!r})"
            )
        # Rounding keeps up to 8 bytes for each value, and 7 that describe its error.
        require_memory(16 * data.size, f"converting {text}")
        data = exact_from(data, FORMATS[dtype]).rounded
    return data.reshape(shape)
