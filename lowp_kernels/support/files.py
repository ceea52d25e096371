"""Files that are whole or absent, never cut."""

import codecs
import os
import tempfile
import uuid
from itertools import count
from pathlib import Path


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def check_writable(path: Path) -> None:
    """Raise now the OSError that writing would raise after a long run."""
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


def write_atomically(path: Path, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    if _is_stream(path):
        path.write_bytes(data)
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def set_aside(path: Path, why: str) -> Path:
    """Rename the file, to a name that no other has."""
    names = (path.with_name(f"{path.name}.{why}-{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def read_text(path: Path) -> str:
    """UTF-8, or what a byte order mark says: Windows tools write both. Raises ValueError."""
    data = path.read_bytes()
    encoding = (
        "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    )
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start})") from None
