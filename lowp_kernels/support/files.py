"""Write files so that an interruption never leaves half of one, and read them with clear errors."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any


def _is_stream(path: Path) -> bool:
    """Tell whether the path is a pipe or a device, like /dev/stdout, which cannot be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def require_writable(path: Path) -> None:
    """Raise OSError if the file cannot be written, so that a long run can fail at its start."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    if _is_stream(path):
        return
    try:
        folder = path.resolve().parent
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except FileExistsError as error:
        raise NotADirectoryError(f"cannot write {path}: {error.filename} is a file") from error
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add the file's name to any OSError in the block. A full disk's error names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write to a temporary file beside `path`, and then rename that over it."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with writing(path):
        if _is_stream(path):
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)


def _replace(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def set_aside(path: Path, why: str) -> Path:
    """Rename the file to NAME.WHY-N, with the first N that is free, and return its new path."""
    names = (path.with_name(f"{path.name}.{why}-{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def read_text(path: Path) -> str:
    """Read a text file, and decode it as `as_text` does."""
    return as_text(path.read_bytes())


def as_text(data: bytes) -> str:
    """Decode UTF-8, -16 or -32. A ValueError gives the reason, and the caller names the file."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start})") from None


def read_json(path: Path) -> Any:
    """Parse a JSON file. A ValueError gives the reason, and the caller names the file."""
    data = path.read_bytes()
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("it is not a results file: it nests too deeply") from None
    except ValueError as error:
        cause = f"cut short, or is not JSON ({error})" if data.strip() else "empty"
        raise ValueError(f"it is {cause}") from None
