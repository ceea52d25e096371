"""The releases whose files are kept here. record.py writes a release's folder."""

import json
from pathlib import Path

import pytest

FIRST = Path(__file__).with_name("55ef767")
LATEST = Path(__file__).with_name("f1b2a81")
"""The one whose programs must still run. The stored files of every release must open."""
RELEASES = FIRST, LATEST
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def read(path):
    return json.loads(path.read_text())


def lost_figures(stored, reopened, place="$"):
    """Yield the place of each value of a JSON document that the other lacks, or has otherwise."""
    if isinstance(stored, dict) and isinstance(reopened, dict):
        for key, value in stored.items():
            yield from lost_figures(value, reopened.get(key), f"{place}.{key}")
    elif isinstance(stored, list) and isinstance(reopened, list) and len(stored) == len(reopened):
        for index, pair in enumerate(zip(stored, reopened, strict=True)):
            yield from lost_figures(*pair, f"{place}[{index}]")
    elif stored != reopened:
        yield place
