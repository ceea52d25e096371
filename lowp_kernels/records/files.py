"""Results files as users bring them: our runs and checks, asv's and pytest-benchmark's."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from lowp_kernels.records import check_format, pytest_format
from lowp_kernels.records.lowp_format import Json, NewerFormatError, run_from_json
from lowp_kernels.records.record import Run
from lowp_kernels.support.files import read_json

_KINDS = {"records": "run", "checks": "checks", "audit": "audit", "comparisons": "tolerances"}
"""What a file of ours holds, by the key that tells it."""


def parse_run(path: Path) -> Run:
    """Read a results file of any kind, told by its keys. Raises ValueError without the path."""
    document = read_json(path)
    keys = document.keys() if isinstance(document, dict) and "format" not in document else set()
    if keys & {"result_columns", "commit_hash"}:
        from lowp_kernels.records import asv_format  # asv is slow to import.

        return asv_format.run_in(asv_format.load(path))
    if keys >= {"benchmarks", "machine_info"}:
        return pytest_format.run_in(document)
    if isinstance(document, dict) and "checks" in document:
        return check_format.run_in(document)
    return run_from_json(document)


def read_run(path: Path) -> Run:
    """Read a results file of any kind. Raises a ValueError or OSError that names the file."""
    try:
        return parse_run(path)
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        kind = NewerFormatError if isinstance(error, NewerFormatError) else ValueError
        raise kind(f"cannot read {path}: {error}") from None


def _kind_of(document: object) -> str | None:
    keys = document.keys() if isinstance(document, dict) else set()
    if keys >= {"benchmarks", "machine_info"}:
        return "run"
    return next((kind for key, kind in _KINDS.items() if keys >= {"format", key}), None)


def _start_of(document: Json) -> float:
    """Give the time at which a file's run started, or infinity if it does not say."""
    with suppress(ValueError):
        text = str(document.get("started") or document.get("datetime"))
        return datetime.fromisoformat(text).timestamp()
    return math.inf


def _natural(name: str) -> list[str]:
    """Make a key that sorts run-9 before run-10."""
    return [part.zfill(30) if part.isdigit() else part for part in re.split("([0-9]+)", name)]


def files_in(
    folder: Path, others: Collection[Path], warn: Callable[[str], None]
) -> dict[Path, str]:
    """Find a folder's files of results, and the kind of each.

    They come in the order in which they were measured, and otherwise by name. `others` are read
    elsewhere, and JSON of any other kind is passed over. Of the folders within, only those of
    pytest-benchmark's saved runs count, of which it has one for each Python.
    """
    paths = {*folder.glob("*.json"), *folder.glob(f"*/{pytest_format.SAVED_RUN}*.json")}
    found = []
    for path in sorted(filter(Path.is_file, paths - {*others})):
        try:
            document = read_json(path)
        except ValueError as error:
            warn(f"cannot read {path}: {error}")
            continue
        if kind := _kind_of(document):
            found.append((_start_of(document), _natural(path.name), path, kind))
    return {path: kind for *_, path, kind in sorted(found)}
